//! libpq's `sslmode`, on rustls.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use postgres::Config;
use postgres::config::SslMode;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::{dsn, in_home};
use cvmtune_files::input;

const PEM_LIMIT_BYTES: u64 = 4 << 20;

#[derive(Debug, Clone, Copy, PartialEq, PartialOrd)]
enum Mode {
    Disable,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

pub struct Options {
    mode: Mode,
    root_file: Option<PathBuf>,
    identity: Option<(PathBuf, PathBuf)>,
}

impl Options {
    pub fn take_from(options: &mut dsn::Options) -> Result<Self> {
        let mut path = |key| options.remove(key).map(PathBuf::from);
        let (root_file, certificate, key) = (path("sslrootcert"), path("sslcert"), path("sslkey"));
        let mode = match options.remove("sslmode").as_deref() {
            None if root_file.as_deref().is_some_and(|file| file == "system") => Mode::VerifyFull,
            Some("disable") => Mode::Disable,
            None | Some("allow" | "prefer") => Mode::Prefer,
            Some("require") => Mode::Require,
            Some("verify-ca") => Mode::VerifyCa,
            Some("verify-full") => Mode::VerifyFull,
            Some(_) => {
                bail!("sslmode must be disable, allow, prefer, require, verify-ca or verify-full")
            }
        };
        Ok(Self {
            mode,
            root_file,
            identity: certificate.zip(key),
        })
    }

    pub fn configure(mut self, config: &mut Config, is_socket: bool) -> Result<MakeRustlsConnect> {
        if is_socket {
            (self.mode, self.identity) = (Mode::Disable, None);
        }
        config.ssl_mode(match self.mode {
            Mode::Disable => SslMode::Disable,
            Mode::Prefer => SslMode::Prefer,
            _ => SslMode::Require,
        });
        // It lacks only post-quantum key exchange, and is a fraction of the size of the one that has it.
        #[allow(deprecated)]
        let provider = Arc::new(crypto::ring::default_provider());
        let verifier = Verifier {
            roots: self.roots()?,
            checks_name: self.mode == Mode::VerifyFull,
            algorithms: provider.signature_verification_algorithms,
        };
        let builder =
            ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
        let builder = builder
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        let mut client = match &self.identity {
            None => builder.with_no_client_auth(),
            Some((certificate, key)) => builder.with_client_auth_cert(
                certificates(certificate)?,
                PrivateKeyDer::from_pem_slice(input::read_text(key, PEM_LIMIT_BYTES)?.as_bytes())
                    .ok()
                    .with_context(|| format!("cannot read a key from {}", key.display()))?,
            )?,
        };
        client.alpn_protocols = vec![b"postgresql".to_vec()];
        Ok(MakeRustlsConnect::new(client))
    }

    /// As in libpq, `require` checks the chain too where there is a root certificate.
    fn roots(&self) -> Result<Option<RootCertStore>> {
        let usual = in_home(".postgresql/root.crt").filter(|file| file.exists());
        let found = match (self.mode, self.root_file.clone().or(usual)) {
            (Mode::Disable | Mode::Prefer, _) | (Mode::Require, None) => return Ok(None),
            (_, None) => bail!(
                "this sslmode needs a root certificate: set sslrootcert to its file, or to `system`"
            ),
            (Mode::VerifyFull, Some(file)) if file == *"system" => {
                rustls_native_certs::load_native_certs().certs
            }
            (_, Some(file)) if file == *"system" => {
                bail!("sslrootcert=system needs sslmode=verify-full")
            }
            (_, Some(file)) => certificates(&file)?,
        };
        if in_home(".postgresql/root.crl").is_some_and(|file| file.exists()) {
            bail!("cvmtune cannot honour ~/.postgresql/root.crl; run it as a user who has none");
        }
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(found);
        Ok(Some(roots))
    }
}

fn certificates(file: &std::path::Path) -> Result<Vec<CertificateDer<'static>>> {
    let pem = input::read_text(file, PEM_LIMIT_BYTES)?;
    let read: Result<_, _> = CertificateDer::pem_slice_iter(pem.as_bytes()).collect();
    read.with_context(|| format!("cannot read certificates from {}", file.display()))
}

#[derive(Debug)]
struct Verifier {
    roots: Option<RootCertStore>,
    checks_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer,
        chain: &[CertificateDer],
        name: &ServerName,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if let Some(roots) = &self.roots {
            let parsed = ParsedCertificate::try_from(certificate)?;
            verify_server_cert_signed_by_trust_anchor(
                &parsed,
                roots,
                chain,
                now,
                self.algorithms.all,
            )?;
            if self.checks_name {
                verify_server_name(&parsed, name)?;
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls12_signature(message, certificate, signed, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls13_signature(message, certificate, signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
