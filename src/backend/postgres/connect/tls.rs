//! A rustls connector from libpq's certificate files.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConfig, SupportedProtocolVersion};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::verify::{Trust, Verifier};
use crate::error::BoxError;

pub struct Tls {
    pub roots: Roots,
    /// Without this, the server's certificate is checked only if there are roots.
    pub needs_roots: bool,
    pub checks_name: bool,
    pub revocations: File,
    pub certificate: Option<File>,
    pub key: File,
    pub versions: Vec<&'static SupportedProtocolVersion>,
    pub sends_name: bool,
}

pub enum Roots {
    System,
    File(File),
}

pub enum File {
    /// The user named this file, so it must exist. libpq would go on without it.
    Named(PathBuf),
    /// libpq's default, which is used if it exists.
    Default(Option<PathBuf>),
}

impl Tls {
    /// Reads the files anew, so that a renewed certificate needs no restart.
    pub fn connector(&self) -> Result<MakeRustlsConnect, BoxError> {
        // The provider is named, so that the process needs no default one.
        #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds far faster than aws-lc")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let trust = match self.roots()? {
            Some(roots) => {
                let revocations = self.revocations.path().map(read_all).transpose()?.unwrap_or_default();
                Some(Trust::new(roots, revocations, self.checks_name, provider.clone())?)
            }
            None => None,
        };
        let verifier = Verifier { trust, algorithms: provider.signature_verification_algorithms };
        let builder = ClientConfig::builder_with_provider(provider.clone())
            .with_protocol_versions(&self.versions)?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        let mut config = match self.certificate.as_ref().and_then(File::path) {
            Some(certificate) => {
                let key = self.key.path().ok_or("the client certificate has no key; set sslkey")?;
                let key = PrivateKeyDer::from_pem_file(key).map_err(|error| unreadable(key, error))?;
                // `with_client_auth_cert` would refuse an X.509 version 1 certificate, which servers take.
                let identity = CertifiedKey::new(read_all(certificate)?, provider.key_provider.load_private_key(key)?);
                builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(identity)))
            }
            None => builder.with_no_client_auth(),
        };
        config.enable_sni = self.sends_name;
        config.alpn_protocols = vec![b"postgresql".into()];
        Ok(MakeRustlsConnect::new(config))
    }

    fn roots(&self) -> Result<Option<Vec<CertificateDer<'static>>>, BoxError> {
        let Roots::File(file) = &self.roots else { return Ok(Some(rustls_native_certs::load_native_certs().certs)) };
        if file.path().is_none() && (self.needs_roots || matches!(self.revocations, File::Named(_))) {
            return Err("there is no root certificate to check the server by; set sslrootcert to a file, or to \
                 `system`, or put one in ~/.postgresql/root.crt"
                .into());
        }
        file.path().map(read_all).transpose()
    }
}

impl File {
    fn path(&self) -> Option<&Path> {
        match self {
            Self::Named(path) => Some(path),
            Self::Default(path) => path.as_deref().filter(|path| path.exists()),
        }
    }
}

fn read_all<T: PemObject>(path: &Path) -> Result<Vec<T>, BoxError> {
    let items = T::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let items = items.and_then(|items| if items.is_empty() { Err(pem::Error::NoItemsFound) } else { Ok(items) });
    items.map_err(|error| unreadable(path, error))
}

/// The parser's own message can quote a line of a private key.
fn unreadable(path: &Path, error: pem::Error) -> BoxError {
    match error {
        pem::Error::Io(error) => format!("cannot read {}: {error}", path.display()).into(),
        _ => format!("{} is not an unencrypted PEM file of the right kind", path.display()).into(),
    }
}
