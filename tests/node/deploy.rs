//! The files in `deploy/` name only what exists, and each passes its own tool.

use std::fs;
use std::process::Command;

use serde_json::Value;

use crate::support::{Process, free_address, onlooker, repository, run, write_certificate};

const UNITS: [&str; 2] = ["onlooker-witness.service", "onlooker-monitor.service"];
const MANIFESTS: [&str; 3] = ["witness-init.yaml", "witness.yaml", "monitor.yaml"];

pub fn read(path: &str) -> String {
    fs::read_to_string(repository("deploy").join(path)).unwrap()
}

/// The arguments in a unit's `Exec` lines, or in a YAML file's `args:` and `command:` blocks.
fn command_lines(text: &str) -> Vec<Vec<&str>> {
    let executed = text
        .lines()
        .filter_map(|line| Some(line.split_once("/bin/onlooker ")?.1.split(' ').collect()));
    let blocks = [" args:\n", " command:\n"]
        .into_iter()
        .flat_map(|key| text.split(key).skip(1));
    executed
        .chain(blocks.map(|block| {
            block
                .lines()
                .map_while(|line| line.trim().strip_prefix("- "))
                .collect()
        }))
        .collect()
}

#[test]
fn every_flag_exists() {
    let units = UNITS.map(|name| format!("systemd/{name}"));
    let manifests = MANIFESTS.map(|name| format!("kubernetes/{name}"));
    for path in units
        .into_iter()
        .chain(manifests)
        .chain(["container/compose.yaml".into()])
    {
        let text = read(&path);
        let lines = command_lines(&text);
        assert!(!lines.is_empty(), "{path}");
        for line in lines {
            let subcommand = line.iter().take_while(|word| !word.starts_with("--"));
            let help = run(onlooker(subcommand).arg("--help"))
                .expect_code(0)
                .stdout;
            for flag in line
                .iter()
                .filter(|word| word.starts_with("--"))
                .filter_map(|word| word.split('=').next())
            {
                assert!(help.contains(&format!("  {flag} ")), "{path}: {flag}");
            }
        }
    }
}

#[test]
#[ignore = "needs systemd-analyze"]
fn systemd_accepts_the_units_and_rates_them_well_confined() {
    let dir = tempfile::tempdir().unwrap();
    for name in UNITS {
        let path = dir.path().join(name);
        let unit = read(&format!("systemd/{name}"));
        fs::write(
            &path,
            unit.replace("/usr/local/bin/onlooker", crate::support::program()),
        )
        .unwrap();
        let analyze = |args: &[&str]| {
            run(Command::new("systemd-analyze").args(args).arg(&path)).expect_code(0)
        };
        // A misspelt setting is only a warning, which names the unit.
        let warnings = analyze(&["verify", "--man=no"]).stderr;
        assert!(!warnings.contains(name), "{warnings}");
        analyze(&["security", "--offline=true", "--threshold=20"]);
    }
    let mut sysusers = Command::new("systemd-sysusers");
    sysusers
        .arg("--dry-run")
        .arg("--root")
        .arg(dir.path())
        .arg(repository("deploy/systemd/onlooker.sysusers.conf"));
    assert!(
        run(&mut sysusers)
            .expect_code(0)
            .stderr
            .contains("onlooker-monitor")
    );
}

#[test]
#[ignore = "needs docker-compose"]
fn compose_accepts_the_file() {
    let mut compose = Command::new("docker-compose");
    compose
        .args(["config", "--format", "json"])
        .current_dir(repository("deploy/container"));
    compose.envs([("WITNESS_NAME", "example.com/w"), ("LOG_KEY", "key")]);
    let config: Value = serde_json::from_str(&run(&mut compose).expect_code(0).stdout).unwrap();
    for service in ["witness", "monitor"] {
        let path = |key| config["services"][service]["build"][key].as_str().unwrap();
        assert!(
            std::path::Path::new(path("context"))
                .join(path("dockerfile"))
                .exists()
        );
    }
}

#[test]
#[ignore = "needs etcd, kube-apiserver and kubectl"]
fn a_kubernetes_api_server_admits_the_manifests_as_restricted_pods() {
    let dir = tempfile::tempdir().unwrap();
    let [store, peer, api] = [(); 3].map(|()| free_address());
    let command = |line: String| {
        let mut words = line.split_whitespace();
        let mut command = Command::new(words.next().unwrap());
        // No kubeconfig and no cluster's variables, so that only the server started here can be reached.
        command
            .env_clear()
            .env("PATH", std::env::var_os("PATH").unwrap())
            .env("HOME", dir.path());
        command.args(words).current_dir(&dir);
        command
    };
    write_certificate(dir.path());
    fs::write(dir.path().join("tokens"), "test,test,1,system:masters\n").unwrap();
    let etcd = format!(
        "etcd --listen-client-urls http://{store} --advertise-client-urls http://{store} --listen-peer-urls http://{peer} \
         --initial-advertise-peer-urls http://{peer} --initial-cluster default=http://{peer}"
    );
    let _etcd = Process::listening(&mut command(etcd), store);
    let server = format!(
        "kube-apiserver --etcd-servers http://{store} --bind-address 127.0.0.1 --advertise-address 127.0.0.1 \
         --endpoint-reconciler-type none --secure-port {} --tls-cert-file tls.pem --tls-private-key-file tls.key \
         --token-auth-file tokens --service-account-key-file tls.pem --service-account-signing-key-file tls.key \
         --service-account-issuer test --service-cluster-ip-range 10.0.0.0/24",
        api.port()
    );
    let mut server = Process::listening(&mut command(server), api);
    let kubectl = |args| {
        command(format!(
            "kubectl --server https://{api} --certificate-authority tls.pem --token test {args}"
        ))
    };
    server.wait_until("readiness", || {
        run(&mut kubectl("get --raw /readyz")).code == Some(0)
    });
    run(&mut kubectl("create namespace test")).expect_code(0);
    run(&mut kubectl(
        "label namespace test pod-security.kubernetes.io/warn=restricted",
    ))
    .expect_code(0);
    let mut apply =
        kubectl("apply --namespace test --validate=strict --warnings-as-errors --filename");
    let applied = run(apply.arg(repository("deploy/kubernetes")))
        .expect_code(0)
        .stdout;
    assert_eq!(applied.matches("statefulset.apps/").count(), 2, "{applied}");
}

#[test]
#[ignore = "needs Tracekit"]
fn tracekit_reads_its_store_again_once_the_init_container_has_undone_fs_group() {
    let volume = tempfile::tempdir().unwrap();
    let open = |class: &str| {
        let script = format!("from tracekit.storage.file import {class}; {class}('store')");
        run(Command::new("python")
            .args(["-c", &script])
            .current_dir(&volume))
    };
    open("FileStorage").expect_code(0);
    // What the kubelet does to each file on a volume.
    run(Command::new("chmod")
        .args(["-R", "g+rwX"])
        .arg(volume.path()))
    .expect_code(0);
    assert!(open("FileReader").stderr.contains("writable by group"));

    let manifest = read("kubernetes/monitor.yaml")
        .replace("/var/lib/tracekit-signer", volume.path().to_str().unwrap())
        .replace("10001", &rustix::process::geteuid().as_raw().to_string());
    let (_, rest) = manifest.split_once("command: [find, ").unwrap();
    let arguments = rest
        .split_once(']')
        .unwrap()
        .0
        .split(", ")
        .map(|word| word.trim_matches('"'));
    run(Command::new("find").args(arguments)).expect_code(0);
    open("FileReader").expect_code(0);
}
