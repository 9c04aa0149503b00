//! Spreads TCP connections over replicas, as a Kubernetes Service does, and cuts or stalls them on request.

use std::{sync::Arc, time::Duration};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    sync::{RwLock, watch},
};

pub struct Proxy {
    pub address: String,
    cuts: watch::Sender<()>,
    answers: Arc<RwLock<()>>,
}

impl Proxy {
    pub async fn start(backends: Vec<String>) -> Self {
        Self::start_at("127.0.0.1:0", backends).await
    }

    pub async fn start_at(address: &str, backends: Vec<String>) -> Self {
        let (listener, cuts) = (TcpListener::bind(address).await.unwrap(), watch::Sender::new(()));
        let (address, answers) = (listener.local_addr().unwrap().to_string(), Arc::<RwLock<()>>::default());
        let proxy = Self { address, cuts: cuts.clone(), answers: answers.clone() };
        tokio::spawn(async move {
            let mut backends = backends;
            while let Ok((client, _)) = listener.accept().await {
                backends.rotate_left(1);
                tokio::spawn(relay(client, backends.clone(), cuts.subscribe(), answers.clone()));
            }
        });
        proxy
    }

    /// Fronts the server of a URL, and returns the URL that goes through.
    pub async fn before(url: &str) -> (Self, String) {
        let address = crate::address_in(url);
        let proxy = Self::start(vec![address.to_owned()]).await;
        let url = url.replace(address, &proxy.address);
        (proxy, url)
    }

    pub fn cut(&self) {
        self.cuts.send_replace(());
    }

    /// Requests still reach the server meanwhile.
    pub async fn hold_answers(&self, duration: Duration) {
        let _held = self.answers.write().await;
        tokio::time::sleep(duration).await;
    }
}

async fn relay(mut client: TcpStream, backends: Vec<String>, mut cuts: watch::Receiver<()>, answers: Arc<RwLock<()>>) {
    for backend in backends {
        let Ok(mut server) = TcpStream::connect(backend).await else { continue };
        _ = (client.set_nodelay(true), server.set_nodelay(true));
        let ((mut from_client, mut to_client), (mut from_server, mut to_server)) = (client.split(), server.split());
        let requesting = async {
            tokio::io::copy(&mut from_client, &mut to_server).await?;
            to_server.shutdown().await
        };
        let answering = async {
            let mut chunk = vec![0; 8192];
            while let length @ 1.. = from_server.read(&mut chunk).await? {
                drop(answers.read().await);
                to_client.write_all(&chunk[..length]).await?;
            }
            to_client.shutdown().await
        };
        tokio::select! {
            _ = futures::future::try_join(requesting, answering) => {}
            _ = cuts.changed() => {}
        }
        return;
    }
}
