//! A timestamp authority and a Rekor v1 log for tests.

use jiff::Timestamp;
use onlooker_evidence::json::canonical;
use onlooker_tlog::encoding::to_base64;
use onlooker_tlog::{Hash, merkle};
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, CustomExtension, ExtendedKeyUsagePurpose,
    IsCa, KeyIdMethod, KeyPair, PublicKeyData, SigningKey,
};
use serde_json::{Value, json};

const SIGNED_DATA: &[u8] = b"\x06\x09\x2a\x86\x48\x86\xf7\x0d\x01\x07\x02";
const TST_INFO: &[u8] = b"\x06\x0b\x2a\x86\x48\x86\xf7\x0d\x01\x09\x10\x01\x04";
const CONTENT_TYPE: &[u8] = b"\x06\x09\x2a\x86\x48\x86\xf7\x0d\x01\x09\x03";
const MESSAGE_DIGEST: &[u8] = b"\x06\x09\x2a\x86\x48\x86\xf7\x0d\x01\x09\x04";
const SHA256: &[u8] = b"\x30\x0b\x06\x09\x60\x86\x48\x01\x65\x03\x04\x02\x01";
const ECDSA_WITH_SHA256: &[u8] = b"\x30\x0a\x06\x08\x2a\x86\x48\xce\x3d\x04\x03\x02";
/// 1.2.3, which some readers of identifiers find too short.
const POLICY: &[u8] = b"\x06\x02\x2a\x03";
const KEY_ID: &[u8] = b"signer";
pub const NONCE: u8 = 7;

fn der(tag: u8, parts: &[&[u8]]) -> Vec<u8> {
    let content = parts.concat();
    let length = match u16::try_from(content.len()).unwrap().to_be_bytes() {
        [0, low @ ..0x80] => vec![low],
        [0, low] => vec![0x81, low],
        [high, low] => vec![0x82, high, low],
    };
    [vec![tag], length, content].concat()
}

pub fn p256() -> KeyPair {
    KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap()
}

pub struct Authority {
    pub root_pem: String,
    pub certificate: Vec<u8>,
    /// DER asks for it, but verifiers check the signature over the bytes as they are.
    pub sorts_attributes: bool,
    intermediate: Vec<u8>,
    key: KeyPair,
}

impl Authority {
    pub fn new() -> Self {
        Self::certified_for(ExtendedKeyUsagePurpose::TimeStamping)
    }

    pub fn certified_for(purpose: ExtendedKeyUsagePurpose) -> Self {
        Self::certified_with(|signer| signer.extended_key_usages = vec![purpose])
    }

    /// One whose certificate has a critical extension that verifiers need not know.
    pub fn with_unknown_extension() -> Self {
        let mut extension = CustomExtension::from_oid_content(&[1, 2, 3, 4], vec![5, 0]);
        extension.set_criticality(true);
        Self::certified_with(|signer| signer.custom_extensions.push(extension))
    }

    /// Its certificate is from an intermediate that names no usage, as many real ones are.
    fn certified_with(adjust: impl FnOnce(&mut CertificateParams)) -> Self {
        let mut root = CertificateParams::default();
        root.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let mut intermediate = root.clone();
        intermediate
            .distinguished_name
            .push(rcgen::DnType::CommonName, "intermediate");
        let root = CertifiedIssuer::self_signed(
            root,
            KeyPair::generate_for(&rcgen::PKCS_ECDSA_P384_SHA384).unwrap(),
        )
        .unwrap();
        let intermediate = CertifiedIssuer::signed_by(intermediate, p256(), &root).unwrap();
        let key = p256();
        let mut signer = CertificateParams::default();
        signer.is_ca = IsCa::ExplicitNoCa;
        signer.extended_key_usages = vec![ExtendedKeyUsagePurpose::TimeStamping];
        adjust(&mut signer);
        signer.key_identifier_method = KeyIdMethod::PreSpecified(KEY_ID.into());
        Self {
            root_pem: root.pem(),
            certificate: signer
                .signed_by(&key, &intermediate)
                .unwrap()
                .der()
                .to_vec(),
            intermediate: intermediate.der().to_vec(),
            sorts_attributes: true,
            key,
        }
    }

    /// A token in base64.
    pub fn stamp(&self, digest: &Hash, time: Timestamp) -> String {
        let time = der(
            0x18,
            &[time.strftime("%Y%m%d%H%M%S%.fZ").to_string().as_bytes()],
        );
        let one = [2, 1, 1];
        let three = [2, 1, 3];
        let imprint = der(0x30, &[SHA256, &der(4, &[&digest.0])]);
        let info = der(0x30, &[&one, POLICY, &imprint, &one, &time, &[2, 1, NONCE]]);
        let attribute = |oid, value: &[u8]| der(0x30, &[oid, &der(0x31, &[value])]);
        let [kind, hash] = [
            attribute(CONTENT_TYPE, TST_INFO),
            attribute(MESSAGE_DIGEST, &der(4, &[&Hash::of(&info).0])),
        ];
        let attributes = if self.sorts_attributes {
            [kind, hash]
        } else {
            [hash, kind]
        }
        .concat();
        let signature = der(4, &[&self.key.sign(&der(0x31, &[&attributes])).unwrap()]);
        let signer = der(
            0x30,
            &[
                &three,
                &der(0x80, &[KEY_ID]),
                SHA256,
                &der(0xa0, &[&attributes]),
                ECDSA_WITH_SHA256,
                &signature,
            ],
        );
        let content = der(0x30, &[TST_INFO, &der(0xa0, &[&der(4, &[&info])])]);
        let certificates = der(0xa0, &[&self.certificate, &self.intermediate]);
        let signed = der(
            0x30,
            &[
                &three,
                &der(0x31, &[SHA256]),
                &content,
                &certificates,
                &der(0x31, &[&signer]),
            ],
        );
        to_base64(der(0x30, &[SIGNED_DATA, &der(0xa0, &[&signed])]))
    }
}

pub struct Rekor(KeyPair);

impl Rekor {
    pub fn new() -> Self {
        Self(p256())
    }

    pub fn key_pem(&self) -> String {
        self.0.public_key_pem()
    }

    /// The receipt of `body`, as the second entry of two.
    pub fn log(&self, body: &Value, time: Timestamp) -> Value {
        let body = canonical(body);
        let id = Hash::of(self.0.subject_public_key_info());
        let other = Hash::of("other");
        let root = merkle::node_hash(&other, &merkle::leaf_hash(&body));
        let text = format!("rekor.test - 1\n2\n{root}\n");
        let line = to_base64([&id.0[..4], &self.0.sign(text.as_bytes()).unwrap()].concat());
        let body = to_base64(body);
        let time = time.as_second();
        let id = id.to_hex();
        let promise =
            canonical(&json!({ "body": body, "integratedTime": time, "logID": id, "logIndex": 9 }));
        json!({
            "body": body, "integrated_time": time, "log_id": id, "log_index": 9,
            "signed_entry_timestamp": to_base64(self.0.sign(&promise).unwrap()),
            "inclusion_proof": {
                "log_index": 1, "tree_size": 2, "root_hash": root.to_hex(), "hashes": [other.to_hex()],
                "checkpoint": format!("{text}\n— rekor.test {line}\n"),
            },
        })
    }
}

/// `object` with the members of `more`.
pub fn merged(mut object: Value, more: Value) -> Value {
    object
        .as_object_mut()
        .unwrap()
        .extend(more.as_object().unwrap().clone());
    object
}
