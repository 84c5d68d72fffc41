//! Private keys in files. Ours are note keys, `PRIVATE+KEY+<name>+<key ID>+<base64(type || seed)>`, so that a file
//! carries the witness's name and a checksum. OpenSSH, PKCS#8 and Tracekit's bare seed are read too.

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use aws_lc_rs::signature::{Ed25519KeyPair, ML_DSA_44_SIGNING, PqdsaKeyPair};
use onlooker_tlog::encoding::{from_base64, to_base64};
use onlooker_tlog::{KeyType, VerifierKey};
use zeroize::Zeroizing;

use super::key::{Key, Secret};

const MAX_BYTES: usize = 64 * 1024;
const NOTE_PREFIX: &str = "PRIVATE+KEY+";
const DER_SEQUENCE: u8 = 0x30;
const DER_INTEGER: u8 = 0x02;
const ED25519: u8 = KeyType::Ed25519 as u8;
const COSIGNATURE: u8 = KeyType::Cosignature as u8;
const ML_DSA_44: u8 = KeyType::MlDsa44 as u8;

pub(super) fn read(path: &Path, name: &str) -> Result<Key> {
    let read = || {
        let file = File::open(path)?;
        if file.metadata()?.permissions().mode() & 0o004 != 0 {
            tracing::warn!(
                "every user of this machine can read the key in {}",
                path.display()
            );
        }
        let mut bytes = Zeroizing::new(Vec::with_capacity(MAX_BYTES + 1));
        file.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes)?;
        ensure!(bytes.len() <= MAX_BYTES, "it is over 64 KiB, and no key is");
        parse(&bytes, name)
    };
    read().with_context(|| format!("cannot use the key file {}", path.display()))
}

/// A new key, and the text of its file.
pub(super) fn generate(name: &str, kind: KeyType) -> Result<(Key, Zeroizing<String>)> {
    let mut material = Zeroizing::new([kind as u8; 33]);
    aws_lc_rs::rand::fill(&mut material[1..]).context("the system gave no random bytes")?;
    let key = Key::new(name, from_typed_seed(material.as_slice())?)?;
    let encoded = Zeroizing::new(to_base64(material.as_slice()));
    let text = format!(
        "{NOTE_PREFIX}{name}+{}+{}\n",
        hex::encode(key.vkey().id()),
        *encoded
    );
    Ok((key, Zeroizing::new(text)))
}

pub(super) fn parse(bytes: &[u8], name: &str) -> Result<Key> {
    // A random seed is never all printable, whereas a password or a file that was cut short is.
    if bytes.len() == 32
        && !bytes
            .iter()
            .all(|byte| byte.is_ascii_graphic() || byte.is_ascii_whitespace())
    {
        return Key::new(name, from_seed(bytes)?);
    }
    if bytes.starts_with(&[DER_SEQUENCE]) && bytes.contains(&DER_INTEGER) {
        return Key::new(name, from_pkcs8(bytes)?);
    }
    let text = str::from_utf8(bytes)
        .ok()
        .context("it is not UTF-8 text, PKCS#8 in DER, or a 32-byte seed")?;
    let text = text.trim_start_matches('\u{feff}').trim();
    let lines: Vec<_> = text
        .split(['\r', '\n'])
        .map(str::trim)
        .filter(|line| !line.is_empty() && !line.starts_with('#'))
        .collect();
    let begins = |line: &&str| line.starts_with("-----BEGIN ") || line.starts_with(NOTE_PREFIX);
    ensure!(
        lines.iter().copied().filter(begins).count() <= 1,
        "it holds several keys: give each its own file and --key"
    );
    let from_start: Vec<_> = lines.into_iter().skip_while(|line| !begins(line)).collect();
    match from_start.as_slice() {
        [line, ..] if line.starts_with(NOTE_PREFIX) => {
            from_note_key(&line[NOTE_PREFIX.len()..], name)
        }
        [header, rest @ ..] => Key::new(name, from_pem(header, rest)?),
        [] if text.is_empty() => bail!("it is empty"),
        [] if text.starts_with("ssh-") || text.parse::<VerifierKey>().is_ok() => {
            bail!("it holds a public key")
        }
        [] => bail!("it is not a PRIVATE+KEY+… note key, an OpenSSH key or PKCS#8"),
    }
}

fn from_pem(header: &str, rest: &[&str]) -> Result<Secret> {
    const ENCRYPTED: &str =
        "it needs a passphrase: load it into ssh-agent, or store it without one";
    let end = rest
        .iter()
        .position(|line| line.starts_with("-----END "))
        .context("it is cut short: no END line")?;
    let body = || {
        from_base64(Zeroizing::new(rest[..end].concat()))
            .map(Zeroizing::new)
            .context("its base64 is damaged")
    };
    match header.trim_matches('-') {
        "BEGIN PRIVATE KEY" => from_pkcs8(&body()?),
        "BEGIN OPENSSH PRIVATE KEY" => {
            let key = ssh_key::PrivateKey::from_bytes(&body()?)
                .context("it is not an intact Ed25519 key")?;
            ensure!(!key.is_encrypted(), ENCRYPTED);
            let pair = key
                .key_data()
                .ed25519()
                .context("it is not an Ed25519 key")?;
            let pair =
                Ed25519KeyPair::from_seed_and_public_key(pair.private.as_ref(), &pair.public.0);
            Ok(Secret::Ed25519(pair.map_err(|_| {
                anyhow!("it is damaged: its two halves do not match")
            })?))
        }
        "BEGIN ENCRYPTED PRIVATE KEY" => bail!(ENCRYPTED),
        "BEGIN PUBLIC KEY" => bail!("it holds a public key"),
        _ => bail!("its PEM label is neither PRIVATE KEY nor OPENSSH PRIVATE KEY"),
    }
}

fn from_note_key(text: &str, name: &str) -> Result<Key> {
    let mut fields = text.splitn(3, '+');
    let (Some(key_name), Some(id), Some(material)) = (fields.next(), fields.next(), fields.next())
    else {
        bail!("a note key reads {NOTE_PREFIX}<name>+<8 hex digits>+<base64>");
    };
    let material = Zeroizing::new(from_base64(material).context("its base64 is damaged")?);
    let key = Key::new(key_name, from_typed_seed(&material)?)?;
    // Go's tools write a witness's Ed25519 key with the ID of its plain, type 0x01, form.
    let plain = VerifierKey::new(key_name, KeyType::Ed25519, key.vkey().public());
    let matches = |vkey: &VerifierKey| hex::encode(vkey.id()).eq_ignore_ascii_case(id);
    ensure!(
        matches(key.vkey()) || plain.as_ref().is_ok_and(matches),
        "it is damaged: its key ID does not match"
    );
    ensure!(
        key_name == name,
        "it is the key of {key_name:?}, and --name is {name:?}"
    );
    Ok(key)
}

fn from_typed_seed(material: &[u8]) -> Result<Secret> {
    match material {
        [ED25519 | COSIGNATURE, seed @ ..] if seed.len() == 32 => from_seed(seed),
        [ML_DSA_44, seed @ ..] if seed.len() == 32 => Ok(Secret::MlDsa44(PqdsaKeyPair::from_seed(
            &ML_DSA_44_SIGNING,
            seed,
        )?)),
        _ => bail!("it is not a whole Ed25519 or ML-DSA-44 key"),
    }
}

fn from_seed(seed: &[u8]) -> Result<Secret> {
    Ok(Secret::Ed25519(Ed25519KeyPair::from_seed_unchecked(seed)?))
}

fn from_pkcs8(der: &[u8]) -> Result<Secret> {
    Ed25519KeyPair::from_pkcs8(der)
        .map(Secret::Ed25519)
        .or_else(|_| PqdsaKeyPair::from_pkcs8(&ML_DSA_44_SIGNING, der).map(Secret::MlDsa44))
        .map_err(|_| anyhow!("it is not an intact Ed25519 or ML-DSA-44 key in PKCS#8"))
}

#[cfg(test)]
mod tests {
    use onlooker_tlog::Signer;
    use ssh_key::private::Ed25519Keypair;
    use ssh_key::{LineEnding, PrivateKey};

    use super::*;

    const NAME: &str = "witness.example/w1";
    const SEED: [u8; 32] = [7; 32];

    fn signer() -> Signer {
        Signer::new(NAME, &SEED).unwrap()
    }

    fn pem(label: &str, der: &[u8]) -> String {
        format!(
            "-----BEGIN {label}-----\n{}\n-----END {label}-----\n",
            to_base64(der)
        )
    }

    fn der() -> Vec<u8> {
        Ed25519KeyPair::from_seed_unchecked(&SEED)
            .unwrap()
            .to_pkcs8v1()
            .unwrap()
            .as_ref()
            .to_vec()
    }

    fn note_key(vkey: &VerifierKey) -> String {
        let material = to_base64([&[vkey.kind() as u8], &SEED[..]].concat());
        format!("PRIVATE+KEY+{NAME}+{}+{material}\n", hex::encode(vkey.id()))
    }

    fn openssh(public: &[u8]) -> String {
        let pair =
            Ed25519Keypair::from_bytes(&[&SEED, public].concat().try_into().unwrap()).unwrap();
        PrivateKey::from(pair)
            .to_openssh(LineEnding::LF)
            .unwrap()
            .to_string()
    }

    #[test]
    fn every_form_of_one_key_gives_the_same_vkey_however_it_was_saved() {
        let signer = signer();
        let texts = [
            note_key(signer.vkey()),
            note_key(signer.cosignature_vkey()),
            pem("PRIVATE KEY", &der()),
            openssh(signer.vkey().public()),
        ];
        let messy = texts.iter().map(|text| {
            format!(
                "\u{feff}# our key\r\n\r\n  {}",
                text.replace('\n', " \r\n\t")
            )
        });
        let files = messy
            .chain(texts.clone())
            .map(String::into_bytes)
            .chain([der(), SEED.to_vec()]);
        for file in files {
            assert_eq!(
                parse(&file, NAME).unwrap().vkey(),
                signer.cosignature_vkey(),
                "{}",
                file.escape_ascii()
            );
        }
    }

    #[test]
    fn generated_keys_are_read_back() {
        for kind in [KeyType::Cosignature, KeyType::MlDsa44] {
            let (key, text) = generate(NAME, kind).unwrap();
            assert_eq!(key.vkey().kind(), kind);
            assert_eq!(parse(text.as_bytes(), NAME).unwrap().vkey(), key.vkey());
            assert_ne!(generate(NAME, kind).unwrap().0.vkey(), key.vkey());
        }
    }

    #[test]
    fn ml_dsa_is_read_from_pkcs8() {
        let pair = PqdsaKeyPair::from_seed(&ML_DSA_44_SIGNING, &SEED).unwrap();
        let key = parse(
            pem("PRIVATE KEY", pair.to_pkcs8v1().unwrap().as_ref()).as_bytes(),
            NAME,
        )
        .unwrap();
        assert_eq!(
            key.vkey(),
            Key::new(NAME, Secret::MlDsa44(pair)).unwrap().vkey()
        );
    }

    #[test]
    fn no_shortened_or_altered_note_key_becomes_another_key() {
        let signer = signer();
        let text = note_key(signer.cosignature_vkey());
        for at in 0..text.trim().len() {
            assert!(parse(&text.as_bytes()[..at], NAME).is_err(), "cut at {at}");
            let mut altered = text.clone().into_bytes();
            altered[at] ^= 2;
            assert!(
                parse(&altered, NAME)
                    .ok()
                    .is_none_or(|key| key.vkey() == signer.cosignature_vkey()),
                "byte {at}"
            );
        }
    }

    #[test]
    fn refusals_name_the_cause() {
        let note_key = note_key(signer().vkey());
        for (text, name, cause) in [
            (String::new(), NAME, "empty"),
            (
                note_key.clone(),
                "other.example",
                "--name is \"other.example\"",
            ),
            (note_key.repeat(2), NAME, "several keys"),
            (signer().vkey().to_string(), NAME, "public key"),
            (pem("ENCRYPTED PRIVATE KEY", b"x"), NAME, "passphrase"),
            (pem("PRIVATE KEY", &der()[..40]), NAME, "not an intact"),
            (openssh(&[9; 32]), NAME, "halves do not match"),
            (
                "a password of thirty-two letters".into(),
                NAME,
                "not a PRIVATE+KEY",
            ),
        ] {
            let error = format!("{:#}", parse(text.as_bytes(), name).err().unwrap());
            assert!(error.contains(cause), "{error}");
        }
    }
}
