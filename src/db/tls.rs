//! libpq's `sslmode`, on rustls.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{
    CertificateDer, CertificateRevocationListDer, PrivateKeyDer, ServerName, UnixTime,
};
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme,
};
use tokio_postgres::config::SslMode;
use tokio_postgres_rustls::MakeRustlsConnect;
use x509_cert::der::oid::db::{rfc4519, rfc5280};
use x509_cert::der::{Decode, Encode};
use x509_cert::{Certificate, TbsCertificate};

use super::address::take;
use super::conninfo::Keywords;
use super::home_files::in_home;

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
        let builder = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        let mut config = match &self.certificate {
            Some(certificate) => {
                let key = self.key.as_ref().context("sslcert needs sslkey")?;
                let key = read_pem::<PrivateKeyDer<'_>>(key)?.swap_remove(0);
                builder.with_client_auth_cert(read_pem(certificate)?, key)?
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
        Ok(Some(Trust { chains, roots }))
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

#[derive(Debug)]
struct Trust {
    chains: Arc<WebPkiServerVerifier>,
    roots: Vec<CertificateDer<'static>>,
}

#[derive(Debug)]
struct Verifier {
    trust: Option<Trust>,
    checks_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        use CertificateError::{NotValidForName, NotValidForNameContext};

        let accepted = Ok(ServerCertVerified::assertion());
        let Some(trust) = &self.trust else { return accepted };
        let certificate = parse(leaf)?;
        let validity = [certificate.validity.not_before, certificate.validity.not_after];
        let [from, until] = validity.map(|time| time.to_unix_duration().as_secs());
        // A self-signed certificate that is its own root, as the Postgres manual makes them.
        let verdict = if trust.roots.contains(leaf) && (from..=until).contains(&now.as_secs()) {
            let leaf = rustls::server::ParsedCertificate::try_from(leaf)?;
            rustls::client::verify_server_name(&leaf, name)
        } else {
            trust.chains.verify_server_cert(leaf, intermediates, name, ocsp, now).map(drop)
        };
        match verdict {
            // The name is checked last, so the chain has passed.
            Err(rustls::Error::InvalidCertificate(
                NotValidForName | NotValidForNameContext { .. },
            )) if !self.checks_name || has_only_common_name(&certificate, name) => accepted,
            other => other.and(accepted),
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls12_signature(message, leaf, signature, &self.algorithms)
    }

    /// By the bare key, as rustls cannot parse the version 1 certificates that `openssl x509` makes.
    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        let key = parse(leaf)?
            .subject_public_key_info
            .to_der()
            .map_err(|_| CertificateError::BadEncoding)?;
        crypto::verify_tls13_signature_with_raw_key(
            message,
            &key.into(),
            signature,
            &self.algorithms,
        )
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

fn parse(leaf: &CertificateDer<'_>) -> Result<TbsCertificate, CertificateError> {
    Certificate::from_der(leaf)
        .map(|whole| whole.tbs_certificate)
        .map_err(|_| CertificateError::BadEncoding)
}

/// libpq accepts the common name of a certificate that lists no alternative names.
fn has_only_common_name(certificate: &TbsCertificate, name: &ServerName<'_>) -> bool {
    let mut extensions = certificate.extensions.iter().flatten();
    let mut attributes = certificate.subject.0.iter().flat_map(|part| part.0.iter());
    extensions.all(|extension| extension.extn_id != rfc5280::ID_CE_SUBJECT_ALT_NAME)
        && attributes.find(|attribute| attribute.oid == rfc4519::CN).is_some_and(|common| {
            common.value.value().eq_ignore_ascii_case(name.to_str().as_bytes())
        })
}
