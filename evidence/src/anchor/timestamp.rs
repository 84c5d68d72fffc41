//! RFC 3161 timestamps: a `TSTInfo` inside CMS signed data.

use aws_lc_rs::digest;
use cms::content_info::ContentInfo;
use cms::signed_data::{EncapsulatedContentInfo, SignedAttributes, SignerIdentifier};
use jiff::Timestamp;
use onlooker_tlog::Hash;
use rustls_pki_types::SignatureVerificationAlgorithm;
use webpki::aws_lc_rs as algorithms;
use x509_cert::der::asn1::{AnyRef, OctetStringRef};
use x509_cert::der::oid::ObjectIdentifier;
use x509_cert::der::oid::db::{rfc5911, rfc5912, rfc8410};
use x509_cert::der::{Decode, Encode, Reader, SliceReader, Tag, TagNumber, Tagged};
use x509_cert::spki::AlgorithmIdentifierRef;

use super::{Certificate, Error, ensure};

/// A token with a chain of four RSA certificates takes 8 KiB.
const MAX_BYTES: usize = 32 << 10;
/// CMS allows lengths that are not stated.
const INDEFINITE_SEQUENCE: &[u8] = b"\x30\x80";
const TST_INFO: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.2.840.113549.1.9.16.1.4");

/// A well-formed token, of which nothing is verified yet.
#[derive(Debug)]
pub struct Token {
    /// The time that the token claims.
    pub time: Timestamp,
    /// The SHA-256 value that was stamped; none under another algorithm.
    pub imprint: Option<Hash>,
    /// The authority's policy. It is `None` if the identifier is too short or too long for our
    /// reader, which does not make the token invalid.
    pub policy: Option<String>,
    /// The number that the requester asked to have repeated.
    pub nonce: Option<u128>,
    info: Vec<u8>,
    signers: Vec<SignerInfo>,
    certificates: Vec<Certificate>,
}

/// The tag of both a token's certificates and a signer's signed attributes.
const FIRST_OPTIONAL: Tag = Tag::ContextSpecific {
    constructed: true,
    number: TagNumber::N0,
};

#[derive(Debug)]
struct SignerInfo {
    /// It is not signed, and a pinned authority is found without it, so a token may leave it unreadable.
    id: Option<SignerIdentifier>,
    digest_algorithm: ObjectIdentifier,
    /// With the bytes that are signed. Encoding them again would sort them, which not every authority does.
    signed_attrs: Option<(SignedAttributes, Vec<u8>)>,
    signature_algorithm: ObjectIdentifier,
    signature: Vec<u8>,
}

impl SignerInfo {
    fn decode(signer: AnyRef<'_>) -> Option<Self> {
        let [_version, id, digest_algorithm, rest @ ..] = &items(signer)?[..] else {
            return None;
        };
        let (attributes, rest) = rest.split_at(usize::from(rest.first()?.tag() == FIRST_OPTIONAL));
        let [signature_algorithm, signature, ..] = rest else {
            return None;
        };
        let oid = |algorithm: &AnyRef<'_>| {
            Some(algorithm.decode_as::<AlgorithmIdentifierRef>().ok()?.oid)
        };
        let as_set = |attributes: &AnyRef<'_>| {
            AnyRef::new(Tag::Set, attributes.value())
                .and_then(|set| Ok((set.decode_as()?, set.to_der()?)))
        };
        Some(Self {
            id: id
                .to_der()
                .and_then(|id| SignerIdentifier::from_der(&id))
                .ok(),
            digest_algorithm: oid(digest_algorithm)?,
            signed_attrs: attributes.first().map(as_set).transpose().ok()?,
            signature_algorithm: oid(signature_algorithm)?,
            signature: signature
                .decode_as::<OctetStringRef>()
                .ok()?
                .as_bytes()
                .into(),
        })
    }
}

impl Token {
    /// Reads a bare `TimeStampToken`.
    pub fn parse(der: &[u8]) -> Result<Self, Error> {
        if der.len() > MAX_BYTES {
            return Err(Error::Unchecked(
                "the timestamp token is larger than 32 KiB",
            ));
        }
        if der.starts_with(INDEFINITE_SEQUENCE) {
            return Err(Error::Unchecked(
                "the timestamp token is in BER, and we read DER",
            ));
        }
        Self::decode(der).ok_or(Error::Malformed("the timestamp token"))
    }

    /// Reads a `TimeStampResp`.
    pub fn from_response(der: &[u8]) -> Result<Self, Error> {
        let malformed = || Error::Malformed("the timestamp response");
        let parts = Vec::<AnyRef>::from_der(der).map_err(|_| malformed())?;
        let status = parts
            .first()
            .and_then(|info| items(*info)?.first()?.decode_as::<u8>().ok());
        ensure(
            status.ok_or_else(malformed)? <= 1,
            "the TSA did not grant the timestamp",
        )?;
        let [_, token] = parts[..] else {
            return Err(malformed());
        };
        Self::parse(&token.to_der().map_err(|_| malformed())?)
    }

    fn decode(der: &[u8]) -> Option<Self> {
        let outer = ContentInfo::from_der(der)
            .ok()
            .filter(|outer| outer.content_type == rfc5911::ID_SIGNED_DATA)?;
        let [_version, _digests, content, sets @ .., signers] =
            &items((&outer.content).into())?[..]
        else {
            return None;
        };
        let content: EncapsulatedContentInfo = content.decode_as().ok()?;
        let content = content
            .econtent
            .filter(|_| content.econtent_type == TST_INFO)?;
        let info = content.decode_as::<OctetStringRef>().ok()?.as_bytes();

        // Read by position, as the typed readers refuse the fractions of a second that authorities write.
        let fields = Vec::<AnyRef>::from_der(info).ok()?;
        let [_version, policy, imprint, _serial, time, optional @ ..] = &fields[..] else {
            return None;
        };
        let [algorithm, hashed] = items(*imprint)?[..] else {
            return None;
        };
        let is_sha256 =
            algorithm.decode_as::<AlgorithmIdentifierRef>().ok()?.oid == rfc5912::ID_SHA_256;
        let hashed = hashed.decode_as::<OctetStringRef>().ok()?;

        let certificates = sets
            .iter()
            .filter(|set| set.tag() == FIRST_OPTIONAL)
            .filter_map(|set| items(*set))
            .flatten();
        let certificates = certificates
            .filter_map(|certificate| Certificate::from_der(&certificate.to_der().ok()?).ok());
        Some(Self {
            time: generalized_time(*time)?,
            imprint: Hash::from_slice(hashed.as_bytes()).filter(|_| is_sha256),
            policy: policy
                .decode_as::<ObjectIdentifier>()
                .ok()
                .map(|policy| policy.to_string()),
            nonce: optional.iter().find_map(|field| field.decode_as().ok()),
            info: info.into(),
            signers: items(*signers)?
                .into_iter()
                .map(SignerInfo::decode)
                .collect::<Option<_>>()?,
            certificates: certificates.collect(),
        })
    }

    /// Checks that the token is of the SHA-256 value `digest`.
    pub fn stamps(&self, digest: &Hash) -> Result<(), Error> {
        ensure(
            self.imprint == Some(*digest),
            "the timestamp is over something else",
        )
    }

    /// Checks the signature under the certificate that the token names, found in it or among `others`. That proves
    /// nothing about who signed.
    pub fn verify_signature<'a>(
        &'a self,
        others: &'a [Certificate],
    ) -> Result<&'a Certificate, Error> {
        let named = self
            .signer()?
            .id
            .as_ref()
            .ok_or(Error::Malformed("the name of the timestamp's signer"))?;
        let certificate = self
            .certificates
            .iter()
            .chain(others)
            .find(|certificate| certificate.is_named_by(named));
        let certificate = certificate.ok_or(Error::Unchecked(
            "the timestamp lacks its signer's certificate",
        ))?;
        self.verify_under(certificate).map(|()| certificate)
    }

    /// The token's time, if an authority under one of `roots` signed it. `untrusted` only help to build the chain.
    pub fn verify_chain(
        &self,
        roots: &[Certificate],
        untrusted: &[Certificate],
    ) -> Result<Timestamp, Error> {
        let others = [untrusted, roots].concat();
        let issuers = self.certificates.iter().chain(untrusted);
        self.verify_signature(&others)?
            .verify_chain(issuers, roots, self.time)
            .map(|()| self.time)
    }

    pub(super) fn verify_under(&self, certificate: &Certificate) -> Result<(), Error> {
        let signer = self.signer()?;
        let (hash, candidates) = algorithms_of(signer).ok_or(Error::Unchecked(
            "the timestamp's signature algorithm is not supported",
        ))?;
        let message = match &signer.signed_attrs {
            None => &self.info,
            Some((attributes, signed)) => {
                let holds = |oid, tag, expected: &[u8]| {
                    let values = attributes
                        .iter()
                        .filter(|own| own.oid == oid)
                        .flat_map(|own| own.values.iter());
                    values
                        .map(|value| (value.tag(), value.value()))
                        .eq([(tag, expected)])
                };
                let bound = holds(
                    rfc5911::ID_CONTENT_TYPE,
                    Tag::ObjectIdentifier,
                    TST_INFO.as_bytes(),
                ) && holds(
                    rfc5911::ID_MESSAGE_DIGEST,
                    Tag::OctetString,
                    digest::digest(hash, &self.info).as_ref(),
                );
                ensure(
                    bound,
                    "the timestamp's signed attributes do not bind its content",
                )?;
                signed
            }
        };
        certificate.verify_signature(&candidates, message, &signer.signature)
    }

    fn signer(&self) -> Result<&SignerInfo, Error> {
        match &self.signers[..] {
            [signer] => Ok(signer),
            [] => Err(Error::Invalid("nobody signed the timestamp")),
            _ => Err(Error::Invalid("the timestamp has more than one signer")),
        }
    }
}

/// The elements of a sequence or a set.
fn items(constructed: AnyRef<'_>) -> Option<Vec<AnyRef<'_>>> {
    let mut reader = SliceReader::new(constructed.value())
        .ok()
        .filter(|_| constructed.tag().is_constructed())?;
    std::iter::from_fn(|| (!reader.is_finished()).then(|| reader.decode().ok())).collect()
}

fn generalized_time(field: AnyRef<'_>) -> Option<Timestamp> {
    let text = str::from_utf8(field.value())
        .ok()
        .filter(|_| field.tag() == Tag::GeneralizedTime)?;
    let (date, time) = text.split_at_checked(8).filter(|_| text.ends_with('Z'))?;
    format!("{date}T{time}").parse().ok()
}

/// The signer's hash, and the algorithms that its signature may be in: the certificate's key picks the curve.
fn algorithms_of(
    signer: &SignerInfo,
) -> Option<(
    &'static digest::Algorithm,
    Vec<&'static dyn SignatureVerificationAlgorithm>,
)> {
    use algorithms::*;
    let (hash, (ecdsa_oid, ecdsa), (rsa_oid, rsa)) = match signer.digest_algorithm {
        rfc5912::ID_SHA_256 => (
            &digest::SHA256,
            (
                rfc5912::ECDSA_WITH_SHA_256,
                [ECDSA_P256_SHA256, ECDSA_P384_SHA256, ECDSA_P521_SHA256],
            ),
            (
                rfc5912::SHA_256_WITH_RSA_ENCRYPTION,
                RSA_PKCS1_2048_8192_SHA256,
            ),
        ),
        rfc5912::ID_SHA_384 => (
            &digest::SHA384,
            (
                rfc5912::ECDSA_WITH_SHA_384,
                [ECDSA_P256_SHA384, ECDSA_P384_SHA384, ECDSA_P521_SHA384],
            ),
            (
                rfc5912::SHA_384_WITH_RSA_ENCRYPTION,
                RSA_PKCS1_2048_8192_SHA384,
            ),
        ),
        rfc5912::ID_SHA_512 => (
            &digest::SHA512,
            (
                rfc5912::ECDSA_WITH_SHA_512,
                [ECDSA_P256_SHA512, ECDSA_P384_SHA512, ECDSA_P521_SHA512],
            ),
            (
                rfc5912::SHA_512_WITH_RSA_ENCRYPTION,
                RSA_PKCS1_2048_8192_SHA512,
            ),
        ),
        _ => return None,
    };
    let candidates = match signer.signature_algorithm {
        oid if oid == ecdsa_oid => ecdsa.into(),
        oid if oid == rsa_oid || oid == rfc5912::RSA_ENCRYPTION => vec![rsa],
        rfc8410::ID_ED_25519 => vec![ED25519],
        _ => return None,
    };
    Some((hash, candidates))
}
