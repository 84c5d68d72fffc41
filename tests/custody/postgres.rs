//! One witness on PostgreSQL: which servers and stores it accepts.

use std::fs;
use std::net::TcpListener;

use futures_util::future::try_join_all;
use onlooker_tlog::Signer;
use onlooker_witness::store::Access;
use onlooker_witness::store::postgres::PostgresStore;

use crate::rig::{Log, NAME, Witness};
use crate::support::postgres::Postgres;
use crate::support::{DEADLINE, free_address, repository, run};

#[test]
fn a_database_that_is_down_at_the_start_is_named_without_its_password() {
    let witness = Witness::of(&[]).on(format!("postgresql://w:hunter2@{}/w", free_address()));
    assert!(
        !witness
            .refuses_to_start("PostgreSQL")
            .stderr
            .contains("hunter2")
    );
    assert_eq!(fs::read_dir(witness.path("state")).unwrap().count(), 0);
    assert!(
        !witness
            .admin(&["--help"])
            .expect_code(0)
            .stdout
            .contains("hunter2")
    );
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_witness_keeps_to_its_own_database() {
    let postgres = Postgres::start();
    let url = |name| format!("postgresql://postgres@{}/{name}", postgres.address);
    postgres.sql("CREATE DATABASE empty");
    postgres.sql("CREATE DATABASE other");
    let mut witness = Witness::of(&[]).on(postgres.url());
    let other = Witness::of(&[]).on(url("other"));
    drop((witness.start(), other.start()));
    Witness::of(&[])
        .on(postgres.url())
        .refuses_to_start("copy it from another replica");

    let mut replica = witness.replica();
    for (name, cause) in [
        ("empty", "holds no witness store"),
        ("other", "does not know the key"),
    ] {
        (witness.database, replica.database) = (Some(url(name)), Some(url(name)));
        witness.refuses_to_start("another database");
        witness.set_up(&["init"]).expect_error("another database");
        replica.refuses_to_start(cause);
    }
    drop((replica.on(postgres.url()).start(), other.start()));
    witness.database = None;
    witness.refuses_to_start("give --database");
    witness.set_up(&["init"]).expect_error("give --database");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn servers_that_could_lose_or_misstate_a_head_are_refused() {
    let mut postgres = Postgres::start();
    postgres.sql("CREATE DATABASE latin ENCODING LATIN1 TEMPLATE template0");
    Witness::of(&[])
        .on(format!("postgresql://postgres@{}/latin", postgres.address))
        .refuses_to_start("must be UTF8");
    let witness = Witness::of(&[]).on(postgres.url());
    drop(witness.start());
    let standby = postgres.standby();
    witness
        .replica()
        .on(standby.url())
        .refuses_to_start("does not allow writes");
    postgres.configure("fsync = off");
    witness.refuses_to_start("fsync off");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_host_that_hangs_is_passed_over_and_each_hosts_failure_is_named() {
    let log = Log::new("log.example");
    let postgres = Postgres::start();
    // The kernel takes its connections, as for a server that is frozen.
    let frozen = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = |first, name| {
        format!(
            "postgresql://postgres@{first},{}/{name}?connect_timeout=1",
            postgres.address
        )
    };
    let refusal = Witness::of(&[])
        .on(url(free_address(), "absent"))
        .refuses_to_start("does not exist");
    assert!(refusal.stderr.contains("refused"), "{}", refusal.stderr);
    let witness = Witness::of(&[&log]).on(url(frozen.local_addr().unwrap(), "postgres"));
    let _server = witness.start();
    witness.cosigns(&log, 0, 5);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn processes_that_start_together_on_an_empty_database_make_one_store() {
    let postgres = Postgres::start();
    let dir = tempfile::tempdir().unwrap();
    let url = postgres.url().parse().unwrap();
    try_join_all((0..4).map(|_| PostgresStore::open(&url, DEADLINE, dir.path(), Access::Create)))
        .await
        .unwrap();
    assert_eq!(postgres.sql("SELECT count(*) FROM witness_store"), "1");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_store_of_format_1_opens_and_a_newer_one_does_not() {
    let log = Log::new("log.example");
    let postgres = Postgres::start();
    postgres
        .sql(&fs::read_to_string(repository("tests/custody/fixtures/postgresql-1.sql")).unwrap());
    let witness = Witness::of(&[]).on(postgres.url()).with_note_key([2; 32]);
    let server = witness.start();
    assert_eq!(
        witness.vkeys(),
        [Signer::new(NAME, &[2; 32])
            .unwrap()
            .cosignature_vkey()
            .clone()]
    );
    assert!(witness.checkpoint(&log).text().starts_with(&log.note(5)));
    assert!(
        witness
            .admin(&["forks"])
            .expect_code(0)
            .stdout
            .contains(&log.fork(0, 1).tree(5).root().to_string())
    );
    witness.holds(&log, 5);
    witness.cosigns(&log, 5, 6);
    drop(server);
    postgres.sql("UPDATE witness_store SET format = 99");
    witness.refuses_to_start("format 99");
}

#[test]
#[ignore = "needs PostgreSQL and openssl"]
fn tls_checks_the_server_and_can_identify_the_witness() {
    let mut postgres = Postgres::start();
    let certify = |name: &str, subject: &str, more: &str| {
        let request = format!(
            "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -keyout {name}.key -out {name}.pem \
             -subj /CN={subject} {more}"
        );
        run(postgres.command("openssl").args(request.split_whitespace())).expect_code(0);
    };
    let issued = "-CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE";
    certify("ca", "ca", "");
    certify("self", "localhost", "");
    certify(
        "server",
        "localhost",
        &format!("{issued} -addext subjectAltName=DNS:localhost"),
    );
    certify("client", "witness", issued);
    postgres
        .sql("CREATE ROLE witness LOGIN PASSWORD 'p@ss'; GRANT CREATE ON SCHEMA public TO witness");
    let home = postgres.path("").display().to_string();
    let port = postgres.address.port();
    let url = |host, query: &str| {
        format!(
            "postgresql://witness:p%40ss@{host}:{port}/postgres?{}",
            query.replace('~', &home)
        )
    };
    let on = |host, query| Witness::of(&[]).on(url(host, query));
    on("localhost", "sslmode=require&sslrootcert=~ca.pem").refuses_to_start("does not support TLS");

    let rules = "hostssl all witness 127.0.0.1/32 scram-sha-256 clientcert=verify-full\n";
    fs::write(postgres.path("data/pg_hba.conf"), rules).unwrap();
    postgres.configure(
        "ssl = on\nssl_cert_file = '../server.pem'\nssl_key_file = '../server.key'\nssl_ca_file = '../ca.pem'",
    );
    on("localhost", "sslmode=disable").refuses_to_start("no pg_hba.conf entry");
    on("localhost", "sslrootcert=~self.pem").refuses_to_start("UnknownIssuer");
    on("127.0.0.1", "sslrootcert=~ca.pem").refuses_to_start("not valid for name");
    on("localhost", "sslrootcert=~ca.pem").refuses_to_start("client certificate");

    let log = Log::new("log.example");
    let query =
        "sslcert=~client.pem&sslkey=~client.key&channel_binding=require&sslmode=verify-full";
    let witness =
        Witness::of(&[&log]).on(url("localhost", &format!("{query}&sslrootcert=~ca.pem")));
    let server = witness.start();
    witness.cosigns(&log, 0, 5);
    drop(server);

    postgres.configure("ssl_cert_file = '../self.pem'\nssl_key_file = '../self.key'");
    witness.refuses_to_start("invalid peer certificate");
    let witness = witness.on(url("localhost", &format!("{query}&sslrootcert=~self.pem")));
    let _server = witness.start();
    witness.cosigns(&log, 5, 6);
}

#[test]
#[ignore = "needs PostgreSQL and openssl"]
fn certificates_made_as_in_postgresqls_manual_and_libpqs_options_are_taken() {
    let mut postgres = Postgres::start();
    // OpenSSL 3.0 makes version 1 where it is given no extension.
    let script = r#"
        request() { openssl req -new -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -out $1.csr -keyout $1.key -subj /CN=$2; }
        issue() { request $1 $2; openssl x509 -req -in $1.csr -CA $3.crt -CAkey $3.key -CAcreateserial -out $1.crt ${4:-}; }
        echo basicConstraints=CA:TRUE >ca.ext
        echo basicConstraints=CA:FALSE >leaf.ext
        echo subjectAltName=DNS:db.example >named.ext
        printf 'basicConstraints=CA:TRUE\nnameConstraints=permitted;DNS:example' >limited.ext
        for root in root namesake; do request $root root; openssl x509 -req -in $root.csr -extfile ca.ext -signkey $root.key -out $root.crt; done
        issue limited limited root '-extfile limited.ext'
        issue escaping localhost limited '-extfile leaf.ext'
        cat limited.crt >>escaping.crt
        issue plain localhost root
        issue expired localhost root '-days -1'
        issue extended localhost root '-extfile leaf.ext'
        issue named localhost root '-extfile named.ext'
        issue client witness root
        echo 'localhost:*:*:witness:p\:ss' >pgpass
    "#;
    run(postgres.command("sh").args(["-euc", script])).expect_code(0);
    postgres.sql("CREATE ROLE witness LOGIN PASSWORD 'p:ss'");
    let local = "host all postgres 127.0.0.1/32 trust\n";
    let remote = "hostssl all witness 127.0.0.1/32 scram-sha-256 clientcert=verify-full\n";
    fs::write(postgres.path("data/pg_hba.conf"), [local, remote].concat()).unwrap();
    let home = postgres.path("").display().to_string();
    let port = postgres.address.port();
    let on = |query: &str| {
        let files = "passfile=~pgpass&sslcert=~client.crt&sslkey=~client.key&sslrootcert=~root.crt";
        let url = format!("postgresql://witness@localhost:{port}/postgres?{files}&{query}");
        Witness::of(&[]).on(url.replace('~', &home))
    };
    let list = |query: &str| on(query).admin(&["logs", "list"]);
    let serve = |postgres: &mut Postgres, name| {
        postgres.configure(&format!(
            "ssl = on\nssl_cert_file = '../{name}.crt'\nssl_key_file = '../{name}.key'\nssl_ca_file = '../root.crt'"
        ));
    };
    serve(&mut postgres, "plain");
    on("").refuses_to_start("GRANT CREATE ON SCHEMA");
    postgres.sql("GRANT CREATE ON SCHEMA public TO witness");
    on("").set_up(&["init"]).expect_code(0);
    let by_address = "host=127.0.0.1&password=p:ss";
    for query in [
        "sslmode=verify-full&channel_binding=require",
        "ssl_max_protocol_version=TLSv1.2&sslsni=0",
        "ssl_min_protocol_version=TLSv1.3&gssencmode=disable&client_encoding=UTF8",
        "keepalives_idle=30&keepalives_count=3&fallback_application_name=w",
        "sslrootcert=~plain.crt",
        &format!("{by_address}&sslmode=verify-ca"),
    ] {
        list(query).expect_code(0);
    }
    list(by_address).expect_error("sslmode=verify-ca");
    list("sslrootcert=~namesake.crt&sslmode=verify-ca").expect_error("UnknownIssuer");
    list("host=127.0.0.1&sslmode=verify-ca").expect_error("in the password file");
    list("password=wrong").expect_error("%-escapes");
    list("sslkey=~plain.key").expect_error("for another key");

    serve(&mut postgres, "extended");
    list("").expect_code(0);
    for (name, cause) in [
        ("expired", "xpired"),
        ("named", "not valid for name"),
        ("escaping", "invalid peer certificate"),
    ] {
        serve(&mut postgres, name);
        list("").expect_error(cause);
    }
}
