//! The part of RFC 7512 that names a private key: `pkcs11:token=T;object=O?module-path=P&pin-source=F`.

use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use percent_encoding::percent_decode_str;

pub(super) const PIN_VARIABLE: &str = "ONLOOKER_PKCS11_PIN";

#[derive(Debug, Default, PartialEq)]
pub(super) struct Pkcs11Uri {
    pub token: Option<Vec<u8>>,
    pub serial: Option<Vec<u8>>,
    pub manufacturer: Option<Vec<u8>>,
    pub model: Option<Vec<u8>>,
    pub slot: Option<u64>,
    pub object: Option<Vec<u8>>,
    pub id: Option<Vec<u8>>,
    pub module: PathBuf,
    pub pin_file: Option<PathBuf>,
}

impl Pkcs11Uri {
    /// Parses what follows `pkcs11:`. Errors quote no value, as one may be a PIN.
    pub(super) fn parse(text: &str) -> Result<Self> {
        // Wherever it stands: after the wrong separator it would become part of another value, and be quoted with it.
        ensure!(
            !text.to_ascii_lowercase().contains("pin-value"),
            "pin-value shows the PIN to every user: use pin-source=FILE or {PIN_VARIABLE}"
        );
        let (path, query) = text.split_once('?').unwrap_or((text, ""));
        let mut uri = Self::default();
        let mut module = None;
        let mut pin_source = None;
        let mut class = None;
        let mut slot = None;
        for attribute in path
            .split(';')
            .chain(query.split(['&', ';']))
            .map(str::trim)
            .filter(|text| !text.is_empty())
        {
            let (name, value) = attribute
                .split_once('=')
                .context("an attribute has no `=`")?;
            let field = match name.to_ascii_lowercase().as_str() {
                "token" => &mut uri.token,
                "serial" => &mut uri.serial,
                "manufacturer" => &mut uri.manufacturer,
                "model" => &mut uri.model,
                "slot-id" => &mut slot,
                "object" => &mut uri.object,
                "id" => &mut uri.id,
                "type" => &mut class,
                "module-path" => &mut module,
                "pin-source" => &mut pin_source,
                _ => bail!(
                    "unknown attribute {name:?}: use token, serial, manufacturer, model, slot-id, object, id, type, \
                     module-path and pin-source"
                ),
            };
            ensure!(
                field.replace(percent_decode_str(value).collect()).is_none(),
                "{name} is given twice"
            );
        }
        ensure!(
            class.is_none_or(|class| class == b"private"),
            "type must be `private`"
        );
        let number = |digits: Vec<u8>| {
            String::from_utf8_lossy(&digits)
                .parse()
                .context("slot-id is not a number")
        };
        uri.slot = slot.map(number).transpose()?;
        uri.module =
            file(module.context("it needs ?module-path=FILE, the token's PKCS#11 library")?)?;
        uri.pin_file = pin_source.map(file).transpose()?;
        Ok(uri)
    }
}

fn file(value: Vec<u8>) -> Result<PathBuf> {
    let value = String::from_utf8(value).context("a path is not UTF-8")?;
    Ok(value
        .strip_prefix("file://")
        .or_else(|| value.strip_prefix("file:"))
        .unwrap_or(&value)
        .into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_what_p11tool_prints() {
        let text = "model=SoftHSM%20v2;token=My%20Token;id=%01%ff;object=witness;type=private\
                    ?module-path=/lib/p11.so&pin-source=file:///run/pin";
        let expected = Pkcs11Uri {
            model: Some(b"SoftHSM v2".into()),
            token: Some(b"My Token".into()),
            id: Some(vec![1, 255]),
            object: Some(b"witness".into()),
            module: "/lib/p11.so".into(),
            pin_file: Some("/run/pin".into()),
            ..Pkcs11Uri::default()
        };
        assert_eq!(Pkcs11Uri::parse(text).unwrap(), expected);
    }

    #[test]
    fn refusals_name_the_cause_and_never_the_pin() {
        for (text, cause) in [
            ("object=k", "module-path"),
            ("objet=k?module-path=m", "unknown attribute \"objet\""),
            ("object=k;object=l?module-path=m", "twice"),
            ("type=public?module-path=m", "private"),
            ("object=k?module-path=m&pin-value=123456", "pin-source"),
            ("object=k&pin-value=123456?module-path=m", "pin-source"),
            ("slot-id=first?module-path=m", "not a number"),
        ] {
            let error = Pkcs11Uri::parse(text).unwrap_err().to_string();
            assert!(
                error.contains(cause) && !error.contains("123456"),
                "{error}"
            );
        }
    }
}
