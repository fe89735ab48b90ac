//! What a connection string and the environment ask for. A setting that cannot be honoured is
//! refused, never ignored.

use std::ffi::OsString;
use std::path::PathBuf;

use postgres::Config;
use rustls::version::{TLS12, TLS13};

use super::conninfo::{self, Parameters};
use super::dial::Encryption::{self, Direct, IfOffered, Off, Required};
use super::tls::{File, Roots, Tls};
use crate::error::{Error, Result};

/// Each keyword that libpq also takes from the environment, and its variable.
const VARIABLES: [(&str, &str); 29] = [
    ("application_name", "PGAPPNAME"),
    ("channel_binding", "PGCHANNELBINDING"),
    ("connect_timeout", "PGCONNECT_TIMEOUT"),
    ("dbname", "PGDATABASE"),
    ("gssencmode", "PGGSSENCMODE"),
    ("host", "PGHOST"),
    ("hostaddr", "PGHOSTADDR"),
    ("load_balance_hosts", "PGLOADBALANCEHOSTS"),
    ("options", "PGOPTIONS"),
    ("passfile", "PGPASSFILE"),
    ("password", "PGPASSWORD"),
    ("port", "PGPORT"),
    ("require_auth", "PGREQUIREAUTH"),
    ("requirepeer", "PGREQUIREPEER"),
    ("requiressl", "PGREQUIRESSL"),
    ("service", "PGSERVICE"),
    ("ssl_max_protocol_version", "PGSSLMAXPROTOCOLVERSION"),
    ("ssl_min_protocol_version", "PGSSLMINPROTOCOLVERSION"),
    ("sslcert", "PGSSLCERT"),
    ("sslcertmode", "PGSSLCERTMODE"),
    ("sslcrl", "PGSSLCRL"),
    ("sslcrldir", "PGSSLCRLDIR"),
    ("sslkey", "PGSSLKEY"),
    ("sslmode", "PGSSLMODE"),
    ("sslnegotiation", "PGSSLNEGOTIATION"),
    ("sslrootcert", "PGSSLROOTCERT"),
    ("sslsni", "PGSSLSNI"),
    ("target_session_attrs", "PGTARGETSESSIONATTRS"),
    ("user", "PGUSER"),
];

const UNSUPPORTED: [&str; 9] = [
    "gssdelegation",
    "gsslib",
    "krbsrvname",
    "replication",
    "require_auth",
    "requirepeer",
    "service",
    "sslcrldir",
    "sslpassword",
];

/// The keywords of libpq's that the driver knows under another name.
const ALIASES: [(&str, &str); 2] =
    [("fallback_application_name", "application_name"), ("keepalives_count", "keepalives_retries")];

const MALFORMED: &str = "the connection string is neither a postgresql:// URL nor key=value pairs, or has an unknown \
    key; special characters in a password must be percent-encoded or quoted";

pub struct Settings {
    pub config: Config,
    pub encryptions: &'static [Encryption],
    pub tls: Tls,
}

impl Settings {
    pub fn read(text: &str, variable: impl Fn(&str) -> Option<OsString>) -> Result<Self> {
        let mut parameters = conninfo::parse(text).ok_or_else(|| Error::Invalid(MALFORMED.into()))?;
        for (key, name) in VARIABLES {
            if let Some(value) = variable(name).filter(|_| !parameters.contains_key(key)) {
                let value = value.into_string().map_err(|_| Error::Invalid(format!("{name} is not UTF-8")))?;
                parameters.insert(key.into(), value);
            }
        }
        // An empty value hides the variable, and stands for the default. These two are kept and
        // then refused, as in libpq, since their defaults protect less than the variable might.
        parameters.retain(|key, value| !value.is_empty() || key == "sslmode" || key == "channel_binding");

        if let Some(key) = UNSUPPORTED.iter().find(|key| parameters.contains_key(**key)) {
            return Err(Error::Invalid(format!("{} is not supported", name(key))));
        }
        if parameters.remove("passfile").is_some() && !parameters.contains_key("password") {
            return Err(Error::Invalid(format!("{} is not supported; set PGPASSWORD", name("passfile"))));
        }
        choose(&mut parameters, "gssencmode", &[("prefer", ()), ("disable", ())])?;
        choose(&mut parameters, "client_encoding", &[("UTF8", ()), ("UTF-8", ()), ("auto", ())])?;
        choose(&mut parameters, "sslcompression", &[("0", ())])?;
        for (alias, key) in ALIASES {
            if let Some(value) = parameters.remove(alias) {
                parameters.entry(key.into()).or_insert(value);
            }
        }
        // A queue can use a primary only if it takes writes.
        if let Some(wanted) = parameters.get_mut("target_session_attrs").filter(|wanted| *wanted == "primary") {
            *wanted = "read-write".into();
        }

        let (encryptions, tls) = take_tls(&mut parameters)?;
        Ok(Self { config: driver_config(&parameters)?, encryptions, tls })
    }
}

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Mode {
    Disable,
    Allow,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

const MODES: [(&str, Mode); 6] = [
    ("disable", Mode::Disable),
    ("allow", Mode::Allow),
    ("prefer", Mode::Prefer),
    ("require", Mode::Require),
    ("verify-ca", Mode::VerifyCa),
    ("verify-full", Mode::VerifyFull),
];

/// Takes out the TLS settings, which the driver does not know.
fn take_tls(parameters: &mut Parameters) -> Result<(&'static [Encryption], Tls)> {
    let has_system_roots = parameters.get("sslrootcert").is_some_and(|roots| roots == "system");
    let legacy = choose(parameters, "requiressl", &[("0", Mode::Prefer), ("1", Mode::Require)])?;
    let default = if has_system_roots { Mode::VerifyFull } else { legacy.unwrap_or(Mode::Prefer) };
    let mode = choose(parameters, "sslmode", &MODES)?.unwrap_or(default);
    if has_system_roots && mode != Mode::VerifyFull {
        return Err(Error::Invalid("sslrootcert=system needs sslmode=verify-full".into()));
    }
    let is_direct = choose(parameters, "sslnegotiation", &[("postgres", false), ("direct", true)])? == Some(true);
    let encryptions: &[_] = match mode {
        _ if is_direct && mode < Mode::Require => {
            return Err(Error::Invalid("sslnegotiation=direct needs sslmode=require or stronger".into()));
        }
        _ if is_direct => &[Direct],
        Mode::Disable => &[Off],
        Mode::Allow => &[Off, Required],
        Mode::Prefer => &[IfOffered, Off],
        _ => &[Required],
    };

    let minors = [("TLSv1", 0), ("TLSv1.1", 1), ("TLSv1.2", 2), ("TLSv1.3", 3)];
    let oldest = choose(parameters, "ssl_min_protocol_version", &minors)?.unwrap_or(2);
    let newest = choose(parameters, "ssl_max_protocol_version", &minors[2..])?.unwrap_or(3);
    let versions = [(2, &TLS12), (3, &TLS13)].into_iter().filter(|(minor, _)| (oldest..=newest).contains(minor));
    let sends_name = choose(parameters, "sslsni", &[("0", false), ("1", true)])?.unwrap_or(true);
    let sends_certificate = choose(parameters, "sslcertmode", &[("disable", false), ("allow", true)])?.unwrap_or(true);

    let mut file = |key, default| match parameters.remove(key) {
        Some(path) => File::Named(path.into()),
        None => File::Default(default_folder().map(|folder| folder.join(default))),
    };
    let (roots, certificate) = (file("sslrootcert", "root.crt"), file("sslcert", "postgresql.crt"));
    let tls = Tls {
        roots: if has_system_roots { Roots::System } else { Roots::File(roots) },
        needs_roots: mode >= Mode::VerifyCa,
        checks_name: mode == Mode::VerifyFull,
        revocations: file("sslcrl", "root.crl"),
        certificate: sends_certificate.then_some(certificate),
        key: file("sslkey", "postgresql.key"),
        versions: versions.map(|(_, version)| version).collect(),
        sends_name,
    };
    Ok((encryptions, tls))
}

fn default_folder() -> Option<PathBuf> {
    if cfg!(windows) {
        std::env::var_os("APPDATA").map(|folder| PathBuf::from(folder).join("postgresql"))
    } else {
        std::env::home_dir().map(|home| home.join(".postgresql"))
    }
}

/// The driver's message is dropped, since it can quote part of a password.
fn driver_config(parameters: &Parameters) -> Result<Config> {
    let is_word = |key: &String| !key.is_empty() && key.chars().all(|c| c.is_ascii_lowercase() || c == '_');
    let parse = |parameters: &Parameters| conninfo::format(parameters).parse::<Config>().ok();
    parse(parameters).filter(|_| parameters.keys().all(is_word)).ok_or_else(|| {
        let is_invalid = |key: &&str| {
            parameters.get(*key).is_some_and(|value| parse(&[(key.to_string(), value.clone())].into()).is_none())
        };
        let invalid = VARIABLES.iter().map(|(key, _)| *key).find(is_invalid);
        Error::Invalid(invalid.map_or(MALFORMED.into(), |key| format!("{} has an invalid value", name(key))))
    })
}

/// Takes out a setting that must be one of `choices`.
fn choose<T: Copy>(parameters: &mut Parameters, key: &str, choices: &[(&str, T)]) -> Result<Option<T>> {
    let Some(value) = parameters.remove(key) else { return Ok(None) };
    let chosen = choices.iter().find(|(word, _)| word.eq_ignore_ascii_case(&value));
    chosen.map(|(_, meaning)| Some(*meaning)).ok_or_else(|| {
        let words: Vec<_> = choices.iter().map(|(word, _)| *word).collect();
        Error::Invalid(format!("{} must be one of: {}", name(key), words.join(", ")))
    })
}

/// Names a setting with its variable, since the user may not know that one is set.
fn name(key: &str) -> String {
    match VARIABLES.iter().find(|(known, _)| *known == key) {
        Some((_, variable)) => format!("the connection setting {key} (or {variable})"),
        None => format!("the connection setting {key}"),
    }
}
