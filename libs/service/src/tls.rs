//! TLS between services. The files are read again for each connection, so that they can be renewed in place.

use std::{io, net::SocketAddr, sync::Arc, time::Duration};

use anyhow::Context as _;
use axum::{extract::connect_info::Connected, serve::IncomingStream};
use futures::{StreamExt, future::BoxFuture, stream::FuturesUnordered};
use praxa_journal::troubles;
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::{
    TlsAcceptor,
    rustls::{
        ServerConfig,
        crypto::aws_lc_rs,
        pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    },
    server::TlsStream,
};
use tokio_util::either::Either;
use tonic::transport::{Certificate, ClientTlsConfig, Endpoint};

use crate::Environment;

pub const AUTHORITY: &str = "PRAXA_GRPC_CA_FILE";
const CERTIFICATE: &str = "PRAXA_GRPC_CERTIFICATE_FILE";
const KEY: &str = "PRAXA_GRPC_KEY_FILE";
const HANDSHAKE_RECORD: u8 = 0x16;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_HANDSHAKES: usize = 1024;

type Connection = Either<TcpStream, TlsStream<TcpStream>>;

pub fn trusting(endpoint: Endpoint, authority_file: &str) -> anyhow::Result<Endpoint> {
    let pem = std::fs::read(authority_file).with_context(|| format!("reading {AUTHORITY}"))?;
    CertificateDer::from_pem_slice(&pem).with_context(|| format!("reading {AUTHORITY}"))?;
    Ok(endpoint.tls_config(ClientTlsConfig::new().ca_certificate(Certificate::from_pem(pem)))?)
}

#[derive(Clone)]
struct Identity {
    certificate_file: String,
    key_file: String,
}

impl Identity {
    fn read(&self) -> anyhow::Result<TlsAcceptor> {
        let chain = CertificateDer::pem_file_iter(&self.certificate_file).and_then(Iterator::collect);
        let chain = chain.with_context(|| format!("reading {CERTIFICATE}"))?;
        let key = PrivateKeyDer::from_pem_file(&self.key_file).with_context(|| format!("reading {KEY}"))?;
        let builder = ServerConfig::builder_with_provider(Arc::new(aws_lc_rs::default_provider()));
        let config = builder.with_safe_default_protocol_versions()?.with_no_client_auth().with_single_cert(chain, key);
        let mut config = config.with_context(|| format!("using {CERTIFICATE} with {KEY}"))?;
        config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
        Ok(Arc::new(config).into())
    }

    /// A health probe may come without TLS.
    async fn greet(self, socket: TcpStream) -> io::Result<Connection> {
        let mut first = [0];
        socket.peek(&mut first).await?;
        if first != [HANDSHAKE_RECORD] {
            return Ok(Either::Left(socket));
        }
        let acceptor = self.read().inspect_err(|error| troubles::report(format!("{error:#}.")));
        acceptor.map_err(io::Error::other)?.accept(socket).await.map(Either::Right)
    }
}

/// Takes TLS if it has a certificate.
pub struct Listener {
    plain: TcpListener,
    identity: Option<Identity>,
    handshakes: FuturesUnordered<BoxFuture<'static, Option<Connection>>>,
}

impl Listener {
    pub fn new(plain: TcpListener, environment: &Environment) -> anyhow::Result<Self> {
        let mut identity = None;
        if [CERTIFICATE, KEY].iter().any(|name| environment.get(name).is_some()) {
            let (certificate_file, key_file) = (environment.require(CERTIFICATE)?, environment.require(KEY)?);
            identity.insert(Identity { certificate_file, key_file }).read()?;
        }
        Ok(Self { plain, identity, handshakes: FuturesUnordered::new() })
    }
}

/// Whether a connection lacks the TLS that its listener asks of calls.
#[derive(Clone, Copy, Debug)]
pub struct IsExposed(pub bool);

impl Connected<IncomingStream<'_, Listener>> for IsExposed {
    fn connect_info(stream: IncomingStream<'_, Listener>) -> Self {
        *stream.remote_addr()
    }
}

impl axum::serve::Listener for Listener {
    type Io = Connection;
    type Addr = IsExposed;

    async fn accept(&mut self) -> (Connection, IsExposed) {
        loop {
            let (socket, _): (_, SocketAddr) = tokio::select! {
                accepted = axum::serve::Listener::accept(&mut self.plain), if self.handshakes.len() < MAX_HANDSHAKES => accepted,
                Some(greeted) = self.handshakes.next() => match greeted {
                    Some(plain @ Either::Left(_)) => return (plain, IsExposed(true)),
                    Some(encrypted) => return (encrypted, IsExposed(false)),
                    None => continue,
                },
            };
            _ = socket.set_nodelay(true);
            let Some(identity) = self.identity.clone() else { return (Either::Left(socket), IsExposed(false)) };
            let greeting = tokio::time::timeout(HANDSHAKE_TIMEOUT, identity.greet(socket));
            self.handshakes.push(Box::pin(async { greeting.await.ok()?.ok() }));
        }
    }

    fn local_addr(&self) -> io::Result<IsExposed> {
        Ok(IsExposed(false))
    }
}
