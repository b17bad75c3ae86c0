//! libpq's `sslmode`, on rustls.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use rustls::client::WebPkiServerVerifier;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateRevocationListDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConfig, RootCertStore, crypto};
use tokio_postgres::config::SslMode;
use tokio_postgres_rustls::MakeRustlsConnect;

use super::address::take;
use super::conninfo::Keywords;
use super::home_files::in_home;
use super::verifier::{Trust, Verifier};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, strum::EnumString)]
#[strum(serialize_all = "kebab-case")]
enum Mode {
    Disable,
    Allow,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

#[derive(Clone)]
pub(super) struct Tls {
    mode: Mode,
    trusts_system: bool,
    roots: Option<PathBuf>,
    revocations: Option<PathBuf>,
    certificate: Option<PathBuf>,
    key: Option<PathBuf>,
}

impl Tls {
    pub fn from_keywords(keywords: &mut Keywords) -> Result<Self> {
        let trusts_system = keywords.get("sslrootcert").is_some_and(|roots| roots == "system");
        let demands_tls = [("ssl", "true"), ("requiressl", "1")]
            .map(|(key, yes)| keywords.remove(key).is_some_and(|value| value == yes))
            .contains(&true);
        let modes = "Use disable, allow, prefer, require, verify-ca or verify-full";
        let mode = match take(keywords, "sslmode").context(modes)? {
            Some(mode) => mode,
            None if trusts_system => Mode::VerifyFull,
            None if demands_tls => Mode::Require,
            None => Mode::Prefer,
        };
        ensure!(
            !trusts_system || mode == Mode::VerifyFull,
            "sslrootcert=system needs sslmode=verify-full"
        );
        let is_direct = keywords.get("sslnegotiation").is_some_and(|how| how == "direct");
        ensure!(
            !is_direct || mode >= Mode::Require,
            "sslnegotiation=direct needs sslmode=require or stricter"
        );
        // A file that is named must exist, but a default one need not.
        let mut file = |key, default: &str| {
            let default = in_home(&format!(".postgresql/{default}")).filter(|path| path.exists());
            keywords.remove(key).map(PathBuf::from).or(default)
        };
        Ok(Self {
            mode,
            trusts_system,
            roots: file("sslrootcert", "root.crt"),
            revocations: file("sslcrl", "root.crl"),
            certificate: file("sslcert", "postgresql.crt"),
            key: file("sslkey", "postgresql.key"),
        })
    }

    /// The ways to try, in order.
    pub fn attempts(&self, is_socket: bool) -> &'static [SslMode] {
        match if is_socket { Mode::Disable } else { self.mode } {
            Mode::Disable => &[SslMode::Disable],
            Mode::Allow => &[SslMode::Disable, SslMode::Require],
            Mode::Prefer => &[SslMode::Prefer, SslMode::Disable],
            Mode::Require | Mode::VerifyCa | Mode::VerifyFull => &[SslMode::Require],
        }
    }

    pub fn connector(&self) -> Result<MakeRustlsConnect> {
        let provider = Arc::new(crypto::aws_lc_rs::default_provider());
        let verifier = Verifier {
            trust: self.trust(&provider)?,
            checks_name: self.mode == Mode::VerifyFull,
            algorithms: provider.signature_verification_algorithms,
        };
        let builder = ClientConfig::builder_with_provider(Arc::clone(&provider))
            .with_safe_default_protocol_versions()?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        let mut config = match &self.certificate {
            Some(certificate) => {
                let key = self.key.as_ref().context("sslcert needs sslkey")?;
                let key = read_pem::<PrivateKeyDer<'_>>(key)?.swap_remove(0);
                // Unparsed, since the server is the one to judge it.
                let identity = CertifiedKey::new(
                    read_pem(certificate)?,
                    provider.key_provider.load_private_key(key)?,
                );
                builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(identity)))
            }
            None => builder.with_no_client_auth(),
        };
        config.alpn_protocols = vec![b"postgresql".to_vec()];
        Ok(MakeRustlsConnect::new(config))
    }

    /// As in libpq, having root certificates turns verification on in every mode.
    fn trust(&self, provider: &Arc<crypto::CryptoProvider>) -> Result<Option<Trust>> {
        let roots = match &self.roots {
            _ if self.trusts_system => rustls_native_certs::load_native_certs().certs,
            Some(path) => read_pem(path)?,
            None => {
                ensure!(
                    self.mode < Mode::VerifyCa,
                    "this sslmode needs a root certificate: add sslrootcert=FILE, or sslrootcert=system \
                     for a public authority"
                );
                return Ok(None);
            }
        };
        let mut store = RootCertStore::empty();
        store.add_parsable_certificates(roots.iter().cloned());
        let revocations: Option<Vec<CertificateRevocationListDer<'_>>> =
            self.revocations.as_ref().map(read_pem).transpose()?;
        let chains =
            WebPkiServerVerifier::builder_with_provider(Arc::new(store), Arc::clone(provider))
                .with_crls(revocations.unwrap_or_default())
                .build()?;
        let are_own = !self.trusts_system && self.revocations.is_none();
        Ok(Some(Trust { chains, own_roots: if are_own { roots } else { Vec::new() } }))
    }
}

/// At least one item.
fn read_pem<T: PemObject>(path: &PathBuf) -> Result<Vec<T>> {
    let items = T::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let items = items.with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(
        !items.is_empty(),
        "{} holds no unencrypted PEM item of the right kind",
        path.display()
    );
    Ok(items)
}
