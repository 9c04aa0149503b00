//! Spreads TCP connections over replicas, as a Kubernetes Service does, and cuts them on request.

use tokio::{
    net::{TcpListener, TcpStream},
    sync::watch,
};

pub struct Proxy {
    pub address: String,
    cuts: watch::Sender<()>,
}

impl Proxy {
    pub async fn start(backends: Vec<String>) -> Self {
        let (listener, cuts) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), watch::Sender::new(()));
        let proxy = Self { address: listener.local_addr().unwrap().to_string(), cuts: cuts.clone() };
        tokio::spawn(async move {
            let mut backends = backends;
            while let Ok((client, _)) = listener.accept().await {
                backends.rotate_left(1);
                tokio::spawn(relay(client, backends.clone(), cuts.subscribe()));
            }
        });
        proxy
    }

    /// Fronts the server of a URL, and returns the URL that goes through.
    pub async fn before(url: &str) -> (Self, String) {
        let address = crate::fabric::address_in(url);
        let proxy = Self::start(vec![address.to_owned()]).await;
        let url = url.replace(address, &proxy.address);
        (proxy, url)
    }

    pub fn cut(&self) {
        self.cuts.send_replace(());
    }
}

async fn relay(mut client: TcpStream, backends: Vec<String>, mut cuts: watch::Receiver<()>) {
    for backend in backends {
        let Ok(mut server) = TcpStream::connect(backend).await else { continue };
        _ = (client.set_nodelay(true), server.set_nodelay(true));
        tokio::select! {
            _ = tokio::io::copy_bidirectional(&mut client, &mut server) => {}
            _ = cuts.changed() => {}
        }
        return;
    }
}
