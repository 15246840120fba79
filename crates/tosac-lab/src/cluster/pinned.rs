//! API servers whose certificate is itself the authority that the kubeconfig trusts.
//!
//! `kubectl` accepts such a server, and small clusters are set up that way. rustls lets no
//! authority act as a server, so here the trusted certificate is compared with the server's instead.

use std::sync::Arc;

use anyhow::{Result, bail};
use hyper_rustls::{FixedServerNameResolver, HttpsConnectorBuilder};
use hyper_util::client::legacy::connect::proxy::{SocksV5, Tunnel};
use hyper_util::client::legacy::connect::{Connect, HttpConnector};
use hyper_util::client::proxy::matcher::Matcher;
use hyper_util::rt::TokioExecutor;
use kube::client::ConfigExt;
use kube::{Client, Config};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WebPkiServerVerifier, verify_server_name};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};
use tosac_track::web;
use tower::{BoxError, ServiceBuilder};

/// The usual checks, and besides them one certificate that stands for itself.
#[derive(Debug)]
struct Verifier {
    usual: Arc<WebPkiServerVerifier>,
    pinned: CertificateDer<'static>,
}

fn is_for(certificate: &CertificateDer, name: &ServerName) -> bool {
    ParsedCertificate::try_from(certificate).is_ok_and(|parsed| verify_server_name(&parsed, name).is_ok())
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer,
        intermediates: &[CertificateDer],
        name: &ServerName,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        match self.usual.verify_server_cert(certificate, intermediates, name, ocsp, now) {
            // An expired certificate is found out earlier, with an error of another kind.
            Err(Error::InvalidCertificate(CertificateError::Other(_)))
                if *certificate == self.pinned && is_for(certificate, name) =>
            {
                Ok(ServerCertVerified::assertion())
            }
            verdict => verdict,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.usual.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.usual.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.usual.supported_verify_schemes()
    }
}

/// The ordinary client, unless one of the trusted certificates bears the server's own name.
pub(super) fn client(config: Config) -> Result<Client> {
    let host = config.tls_server_name.as_deref().or(config.cluster_url.host()).unwrap_or_default();
    let name = ServerName::try_from(host.trim_matches(['[', ']']).to_owned()).ok();
    let trusted = config.root_cert.iter().flatten().cloned().map(CertificateDer::from);
    let pinned = name.as_ref().and_then(|name| trusted.clone().find(|root| is_for(root, name)));
    let (Some(name), Some(pinned)) = (name, pinned) else {
        return Ok(Client::try_from(config)?);
    };
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(trusted);
    let usual =
        WebPkiServerVerifier::builder_with_provider(roots.into(), web::cryptography().into()).build()?;
    let mut tls = config.rustls_client_config()?;
    tls.dangerous().set_certificate_verifier(Arc::new(Verifier { usual, pinned }));
    let https = HttpsConnectorBuilder::new()
        .with_tls_config(tls)
        .https_or_http()
        .with_server_name_resolver(FixedServerNameResolver::new(name))
        .enable_http1();
    let mut direct = HttpConnector::new();
    direct.enforce_http(false);
    let Some(url) = config.proxy_url.clone() else { return over(https.wrap_connector(direct), config) };
    let proxy = Matcher::builder().all(url.to_string()).build().intercept(&config.cluster_url);
    match proxy.as_ref().map(|proxy| (proxy, proxy.uri().scheme_str())) {
        Some((proxy, Some("http"))) => {
            let tunnel = Tunnel::new(proxy.uri().clone(), direct);
            let tunnel = proxy.basic_auth().cloned().into_iter().fold(tunnel, Tunnel::with_auth);
            over(https.wrap_connector(tunnel), config)
        }
        Some((proxy, Some("socks5" | "socks5h"))) => {
            over(https.wrap_connector(SocksV5::new(proxy.uri().clone(), direct)), config)
        }
        _ => bail!("a server that is its own authority can be reached only through an http or socks5 proxy"),
    }
}

fn over(connector: impl Connect + Clone + Send + Sync + 'static, config: Config) -> Result<Client> {
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .map_err(BoxError::from)
        .service(hyper_util::client::legacy::Client::builder(TokioExecutor::new()).build(connector));
    Ok(Client::new(service, config.default_namespace))
}
