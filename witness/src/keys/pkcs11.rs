//! An Ed25519 key in a PKCS#11 token, used with `CKM_EDDSA`.

use std::sync::OnceLock;

use anyhow::{Context, Result, bail, ensure};
use cryptoki::context::{CInitializeArgs, CInitializeFlags, Pkcs11};
use cryptoki::error::{Error, RvError};
use cryptoki::mechanism::Mechanism;
use cryptoki::mechanism::eddsa::{EddsaParams, EddsaSignatureScheme};
use cryptoki::object::{Attribute, AttributeType, KeyType, ObjectClass, ObjectHandle};
use cryptoki::session::{Session, SessionState, UserType};
use cryptoki::slot::{Limit, Slot, TokenInfo};
use cryptoki::types::AuthPin;
use onlooker_host::files;
use parking_lot::Mutex;
use zeroize::Zeroizing;

use super::pkcs11_uri::{PIN_VARIABLE, Pkcs11Uri};
use super::remote::{Backend, Connected, SESSIONS};

const MAX_PIN_FILE_BYTES: u64 = 4096;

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
            Some(path) => Zeroizing::new(files::read_text_up_to(path, MAX_PIN_FILE_BYTES)?),
            None => Zeroizing::new(std::env::var(PIN_VARIABLE).unwrap_or_default()),
        };
        // What cannot be the PIN must not use up one of the token's few tries.
        let pin = Some(pin.trim()).filter(|pin| !pin.is_empty());
        ensure!(
            pin.is_some() || uri.pin_file.is_none(),
            "the file of pin-source is empty"
        );
        ensure!(
            !pin.is_some_and(|pin| pin.contains(['\r', '\n'])),
            "the PIN has more than one line"
        );
        let pin = pin.map(AuthPin::from);
        Ok(Self {
            uri,
            library: OnceLock::new(),
            pin,
            pin_refused: Mutex::new(false),
        })
    }

    fn library(&self) -> Result<&Pkcs11> {
        if let Some(library) = self.library.get() {
            return Ok(library);
        }
        let module = self.uri.module.display();
        let library =
            Pkcs11::new(&self.uri.module).with_context(|| format!("cannot load {module}"))?;
        match library.initialize(CInitializeArgs::new(CInitializeFlags::OS_LOCKING_OK)) {
            Ok(()) | Err(Error::Pkcs11(RvError::CryptokiAlreadyInitialized, _)) => {}
            Err(error) => return Err(error).with_context(|| format!("cannot initialise {module}")),
        }
        // Another key may share the library, so it is never finalised, and so it must never be unloaded.
        std::mem::forget(library.clone());
        Ok(self.library.get_or_init(|| library))
    }

    fn find_token(&self, library: &Pkcs11) -> Result<(Slot, TokenInfo)> {
        let agrees = |wanted: &Option<Vec<u8>>, found: &str| {
            wanted.as_ref().is_none_or(|it| it == found.as_bytes())
        };
        let mut matches = Vec::new();
        let mut labels = Vec::new();
        for slot in library.get_slots_with_token()? {
            // Another slot may hold a card that the library does not know, or one that is being pulled out.
            let info = match library.get_token_info(slot) {
                Ok(info) if info.token_initialized() => info,
                Ok(_) => continue,
                Err(error) => {
                    labels.push(format!("slot {}: {error}", slot.id()));
                    continue;
                }
            };
            labels.push(info.label().to_owned());
            if agrees(&self.uri.token, info.label())
                && self.uri.slot.is_none_or(|id| id == slot.id())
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
            ensure!(
                !token.login_required(),
                "the token needs a PIN: add &pin-source=FILE or set {PIN_VARIABLE}"
            );
            return Ok(());
        }
        let mut refused = self.pin_refused.lock();
        // One login serves all of a process's sessions, until the last is closed or the token is removed.
        if session.get_session_info()?.session_state() == SessionState::RoUser {
            return Ok(());
        }
        ensure!(
            !token.user_pin_locked(),
            "the token's PIN is locked: unlock it with its own tool"
        );
        // A supervisor that keeps restarting us with a wrong PIN must not lock the token.
        ensure!(
            !token.user_pin_final_try(),
            "one more wrong PIN would lock the token: log in with its own tool first"
        );
        if !*refused {
            use RvError::{PinIncorrect, PinInvalid, PinLenRange, UserAlreadyLoggedIn};
            match session.login(UserType::User, self.pin.as_ref()) {
                Ok(()) | Err(Error::Pkcs11(UserAlreadyLoggedIn, _)) => return Ok(()),
                Err(Error::Pkcs11(PinIncorrect | PinInvalid | PinLenRange, _)) => *refused = true,
                Err(error) => return Err(error).context("cannot log in to the token"),
            }
        }
        bail!("the token refused the PIN: correct it and start the witness again")
    }
}

impl Backend for Token {
    type Session = (Session, ObjectHandle);

    fn connect(&self) -> Result<Connected<Self::Session>> {
        let library = self.library()?;
        let (slot, token) = self.find_token(library)?;
        let session = library.open_ro_session(slot)?;
        self.log_in(&session, &token)?;
        let label = self.uri.object.clone().map(Attribute::Label);
        let wanted = label
            .into_iter()
            .chain(self.uri.id.clone().map(Attribute::Id));
        let key = only(
            find_keys(&session, ObjectClass::PRIVATE_KEY, wanted)?,
            "Ed25519 private keys",
        )?;
        let uses = session.get_attributes(key, &[AttributeType::AlwaysAuthenticate])?;
        ensure!(
            !uses.contains(&Attribute::AlwaysAuthenticate(true)),
            "the key wants the PIN for every signature: use one without CKA_ALWAYS_AUTHENTICATE"
        );
        let public_key = public_key(&session, key)?;
        let max_sessions = match token.max_session_count() {
            Limit::Max(count) => count.try_into().unwrap_or(SESSIONS),
            Limit::Unavailable | Limit::Infinite => SESSIONS,
        };
        Ok(Connected {
            session: (session, key),
            public_key,
            max_sessions,
        })
    }

    fn sign(&self, (session, key): &mut Self::Session, message: &[u8]) -> Result<Vec<u8>> {
        Ok(session.sign(
            &Mechanism::Eddsa(EddsaParams::new(EddsaSignatureScheme::Pure)),
            *key,
            message,
        )?)
    }
}

fn find_keys(
    session: &Session,
    class: ObjectClass,
    with: impl Iterator<Item = Attribute>,
) -> Result<Vec<ObjectHandle>> {
    let template: Vec<_> = with
        .chain([
            Attribute::Class(class),
            Attribute::KeyType(KeyType::EC_EDWARDS),
        ])
        .collect();
    Ok(session.find_objects(&template)?)
}

/// The halves of a pair share their `CKA_ID` or, where that is left empty, their label.
fn public_key(session: &Session, private_key: ObjectHandle) -> Result<[u8; 32]> {
    let links = session.get_attributes(private_key, &[AttributeType::Id, AttributeType::Label])?;
    let link = links
        .into_iter()
        .filter(|link| !matches!(link, Attribute::Id(id) if id.is_empty()))
        .take(1);
    let key = only(
        find_keys(session, ObjectClass::PUBLIC_KEY, link)?,
        "public keys with the private key's id",
    )?;
    let Some(Attribute::EcPoint(point)) = session
        .get_attributes(key, &[AttributeType::EcPoint])?
        .pop()
    else {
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
    found
        .pop()
        .filter(|_| count == 1)
        .with_context(|| format!("{count} {what} match, and exactly one must"))
}
