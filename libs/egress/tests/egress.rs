use std::sync::{
    Arc, Mutex,
    atomic::{AtomicUsize, Ordering},
};

use axum::{Router, response::Redirect};
use futures::FutureExt;
use praxa_egress::{Guard, Lookup, Refused, is_public};

/// A resolver that gives every name the address in the cell.
fn answering(address: &Arc<Mutex<&'static str>>) -> Lookup {
    let address = address.clone();
    Arc::new(move |_| {
        std::future::ready(Ok(address.lock().unwrap().split(' ').map(|text| text.parse().unwrap()).collect())).boxed()
    })
}

/// No socket is opened here.
#[tokio::test]
async fn only_public_addresses_pass_however_they_are_spelt() {
    for address in ["8.8.8.8", "172.32.0.1", "100.128.0.1", "2606:4700::1111", "::ffff:8.8.8.8", "64:ff9b::808:808"] {
        assert!(is_public(address.parse().unwrap()), "{address}");
    }
    let special = "0.0.0.0 10.1.2.3 100.64.0.1 127.0.0.2 169.254.1.1 172.31.0.1 192.168.0.1 198.18.0.1 224.0.0.1 255.255.255.255 \
        :: ::1 ::ffff:127.0.0.1 ::10.0.0.1 64:ff9b::a00:1 2002:a00:1:: 2001::1 fc00::1 fe80::1 ff02::1";
    for address in special.split(' ') {
        assert!(!is_public(address.parse().unwrap()), "{address}");
    }

    let answer = Arc::new(Mutex::new("8.8.8.8"));
    let guard = Guard::with_lookup(&[], answering(&answer)).unwrap();
    assert!(guard.vet("https://hooks.test/a").await.is_ok());
    for url in ["https://2130706433/", "https://0x7f.1/", "https://[::ffff:7f00:1]/", "http://127.0.0.1/"] {
        assert_eq!(guard.vet(url).await, Err(Refused::NotPublic), "{url}");
    }
    for url in ["http://hooks.test/", "ftp://hooks.test/"] {
        assert_eq!(guard.vet(url).await, Err(Refused::NotHttps), "{url}");
    }
    assert_eq!(guard.vet("https://user:secret@hooks.test/").await, Err(Refused::HasCredentials));
    *answer.lock().unwrap() = "8.8.8.8 10.0.0.1";
    assert_eq!(guard.vet("https://hooks.test/").await, Err(Refused::NotPublic));
}

#[tokio::test]
async fn neither_a_changed_answer_nor_a_redirect_reaches_a_forbidden_server() {
    let forbidden =
        tokio::net::TcpListener::bind("[::1]:0").await.or(tokio::net::TcpListener::bind("127.0.0.2:0").await).unwrap();
    let (address, connections) = (forbidden.local_addr().unwrap(), Arc::new(AtomicUsize::new(0)));
    let counter = connections.clone();
    tokio::spawn(async move {
        while let Ok(_connection) = forbidden.accept().await {
            counter.fetch_add(1, Ordering::SeqCst);
        }
    });
    let allowed = praxa_testkit::serve(
        Router::new().fallback(move || async move { Redirect::temporary(&format!("http://{address}/")) }),
    )
    .await;
    let answer = Arc::new(Mutex::new("127.0.0.1"));
    let guard = Guard::with_lookup(&["127.0.0.1/32".parse().unwrap()], answering(&answer)).unwrap();
    assert_eq!(guard.post(&allowed.replace("127.0.0.1", "hooks.test")).unwrap().send().await.unwrap().status(), 307);

    let registered = guard.vet(&format!("http://hooks.test:{}/", address.port())).await.unwrap();
    *answer.lock().unwrap() = address.ip().to_string().leak();
    let refusal = guard.post(registered.as_str()).unwrap().send().await.unwrap_err();
    assert!(format!("{refusal:?}").contains("NotPublic"), "{refusal:?}");
    assert_eq!(connections.load(Ordering::SeqCst), 0);
}
