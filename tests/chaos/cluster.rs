//! Three NATS nodes as one cluster.

use std::{fs, time::Duration};

use async_nats::jetstream::stream;
use praxa_servers::{Nats, free_port};
use praxa_service::{Environment, connect_nats};
use praxa_testkit::{eventually, installed};
use tempfile::TempDir;
use tokio::time::timeout;

/// Longer than the 10 seconds between a node's reports to the leader.
const JOINING: Duration = Duration::from_secs(20);

/// `program` is one that `scripts/test` installs.
pub async fn start_cluster(directory: &TempDir, program: &str) -> Vec<Nats> {
    let (ports, mut nodes) = ([(); 3].map(|()| free_port().unwrap()), Vec::new());
    let routes = ports.map(|port| format!("nats://127.0.0.1:{port}")).join(", ");
    for (node, port) in ports.into_iter().enumerate() {
        let folder = directory.path().join(format!("node{node}"));
        fs::create_dir_all(&folder).unwrap();
        // Clients that learned the nodes' own addresses would go around the proxies.
        let settings = format!(
            "server_name: node{node}\ncluster {{ name: chaos, listen: \"127.0.0.1:{port}\", routes: [{routes}], no_advertise: true }}"
        );
        let program = installed(program).into();
        nodes.push(Nats::start_with(&folder, "test", Some(program), &settings).await.unwrap());
    }
    // Now and then a node of 2.10.27 starts up hearing the leader but unheard by it, and stays so until it restarts.
    for _ in 0..3 {
        if timeout(JOINING, until_all_joined(&nodes)).await.is_ok() {
            return nodes;
        }
        eprintln!("A NATS node has not joined its cluster. Restarting them.");
        for node in &mut nodes {
            node.restart().await.unwrap();
        }
    }
    panic!("the NATS nodes did not form a cluster of three");
}

async fn until_all_joined(nodes: &[Nats]) {
    let mut jetstream = connect(nodes).await.unwrap().jetstream;
    // A request made before the election is never answered.
    jetstream.set_timeout(Duration::from_secs(1));
    let on_every_node = stream::Config { name: "JOINED".to_owned(), num_replicas: 3, ..Default::default() };
    eventually("three nodes", async || jetstream.create_stream(on_every_node.clone()).await.ok()).await;
}

pub async fn connect(nodes: &[Nats]) -> Option<praxa_journal::NatsClient> {
    let urls = Vec::from_iter(nodes.iter().map(Nats::url)).join(",");
    let environment = Environment([("PRAXA_NATS_URL".to_owned(), urls)].into());
    connect_nats(&environment, async_nats::ConnectOptions::new()).await.ok()
}
