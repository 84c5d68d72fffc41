//! An Ed25519 key in a PKCS#11 token, used with `CKM_EDDSA`.

use std::sync::OnceLock;

use anyhow::{Context, Result, bail, ensure};
use cryptoki::context::{CInitializeArgs, CInitializeFlags, Pkcs11};
use cryptoki::error::{Error, RvError};
use cryptoki::mechanism::Mechanism;
use cryptoki::mechanism::eddsa::{EddsaParams, EddsaSignatureScheme};
use cryptoki::object::{Attribute, AttributeType, KeyType, ObjectClass, ObjectHandle};
use cryptoki::session::{Session, UserType};
use cryptoki::slot::{Slot, TokenInfo};
use cryptoki::types::AuthPin;
use onlooker_host::files;
use parking_lot::Mutex;
use zeroize::Zeroizing;

use super::pkcs11_uri::{PIN_VARIABLE, Pkcs11Uri};
use super::remote::Backend;

pub(super) struct Token {
    uri: Pkcs11Uri,
    library: OnceLock<Pkcs11>,
    pin: Option<AuthPin>,
    /// A token locks after a few wrong PINs, so ours is tried by one thread at a time, and never again once refused.
    pin_refused: Mutex<bool>,
}

impl Token {
    pub(super) fn new(uri: Pkcs11Uri) -> Result<Self> {
        let pin = match &uri.pin_file {
            Some(path) => Some(Zeroizing::new(files::read_text(path)?).trim().into()),
            None => std::env::var(PIN_VARIABLE).ok().map(AuthPin::from),
        };
        Ok(Self { uri, library: OnceLock::new(), pin, pin_refused: Mutex::new(false) })
    }

    fn library(&self) -> Result<&Pkcs11> {
        if let Some(library) = self.library.get() {
            return Ok(library);
        }
        let module = self.uri.module.display();
        let library = Pkcs11::new(&self.uri.module).with_context(|| format!("cannot load {module}"))?;
        match library.initialize(CInitializeArgs::new(CInitializeFlags::OS_LOCKING_OK)) {
            Ok(()) | Err(Error::Pkcs11(RvError::CryptokiAlreadyInitialized, _)) => {}
            Err(error) => return Err(error).with_context(|| format!("cannot initialise {module}")),
        }
        // Another key may share the library, so it is never finalised, and so it must never be unloaded.
        std::mem::forget(library.clone());
        Ok(self.library.get_or_init(|| library))
    }

    fn find_token(&self, library: &Pkcs11) -> Result<(Slot, TokenInfo)> {
        let agrees = |wanted: &Option<Vec<u8>>, found: &str| wanted.as_ref().is_none_or(|it| it == found.as_bytes());
        let (mut matches, mut labels) = (Vec::new(), Vec::new());
        for slot in library.get_slots_with_initialized_token()? {
            let info = library.get_token_info(slot)?;
            labels.push(info.label().to_owned());
            if agrees(&self.uri.token, info.label())
                && agrees(&self.uri.serial, info.serial_number())
                && agrees(&self.uri.manufacturer, info.manufacturer_id())
                && agrees(&self.uri.model, info.model())
            {
                matches.push((slot, info));
            }
        }
        only(matches, "tokens").with_context(|| format!("the library has the tokens {labels:?}"))
    }

    fn log_in(&self, session: &Session, token: &TokenInfo) -> Result<()> {
        if self.pin.is_none() && !token.protected_authentication_path() {
            ensure!(!token.login_required(), "the token needs a PIN: add &pin-source=FILE or set {PIN_VARIABLE}");
            return Ok(());
        }
        // A supervisor that keeps restarting us with a wrong PIN must not lock the token.
        ensure!(!token.user_pin_final_try(), "one more wrong PIN would lock the token: log in with its own tool first");
        let mut refused = self.pin_refused.lock();
        if !*refused {
            match session.login(UserType::User, self.pin.as_ref()) {
                // One login serves all of a process's sessions.
                Ok(()) | Err(Error::Pkcs11(RvError::UserAlreadyLoggedIn, _)) => return Ok(()),
                Err(Error::Pkcs11(RvError::PinIncorrect | RvError::PinLenRange, _)) => *refused = true,
                Err(error) => return Err(error).context("cannot log in to the token"),
            }
        }
        bail!("the token refused the PIN: correct it and start the witness again")
    }
}

impl Backend for Token {
    type Session = (Session, ObjectHandle);

    fn connect(&self) -> Result<(Self::Session, [u8; 32])> {
        let library = self.library()?;
        let (slot, token) = self.find_token(library)?;
        let session = library.open_ro_session(slot)?;
        self.log_in(&session, &token)?;
        let label = self.uri.object.clone().map(Attribute::Label);
        let wanted = label.into_iter().chain(self.uri.id.clone().map(Attribute::Id));
        let key = only(find_keys(&session, ObjectClass::PRIVATE_KEY, wanted)?, "Ed25519 private keys")?;
        let public_key = public_key(&session, key)?;
        Ok(((session, key), public_key))
    }

    fn sign(&self, (session, key): &mut Self::Session, message: &[u8]) -> Result<Vec<u8>> {
        Ok(session.sign(&Mechanism::Eddsa(EddsaParams::new(EddsaSignatureScheme::Pure)), *key, message)?)
    }
}

fn find_keys(
    session: &Session,
    class: ObjectClass,
    with: impl Iterator<Item = Attribute>,
) -> Result<Vec<ObjectHandle>> {
    let template: Vec<_> = with.chain([Attribute::Class(class), Attribute::KeyType(KeyType::EC_EDWARDS)]).collect();
    Ok(session.find_objects(&template)?)
}

/// The halves of a pair share their `CKA_ID` or, where that is left empty, their label.
fn public_key(session: &Session, private_key: ObjectHandle) -> Result<[u8; 32]> {
    let links = session.get_attributes(private_key, &[AttributeType::Id, AttributeType::Label])?;
    let link = links.into_iter().filter(|link| !matches!(link, Attribute::Id(id) if id.is_empty())).take(1);
    let key = only(find_keys(session, ObjectClass::PUBLIC_KEY, link)?, "public keys with the private key's id")?;
    let Some(Attribute::EcPoint(point)) = session.get_attributes(key, &[AttributeType::EcPoint])?.pop() else {
        bail!("the public key has no CKA_EC_POINT");
    };
    // PKCS#11 3.1 has the bare point. Under 3.0 it is in DER, which tokens read as an OCTET STRING or a BIT STRING.
    match point.split_last_chunk() {
        Some(([] | [0x04, 32] | [0x03, 33, 0], point)) => Ok(*point),
        _ => bail!("the key's curve is not Ed25519"),
    }
}

fn only<T>(mut found: Vec<T>, what: &str) -> Result<T> {
    let count = found.len();
    found.pop().filter(|_| count == 1).with_context(|| format!("{count} {what} match, and exactly one must"))
}
