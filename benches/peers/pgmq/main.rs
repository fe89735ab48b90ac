//! pgmq at its fastest: a connection for each client, and its SQL functions as prepared statements,
//! through the driver that midturn uses. Its crate only installs the SQL.

#[allow(dead_code)]
#[path = "../../queue/workload.rs"]
mod workload;

use std::sync::Mutex;

use postgres::{Client, NoTls, Statement};

struct Connection {
    client: Client,
    send: Statement,
    read: Statement,
    delete: Statement,
}

impl Connection {
    fn open(url: &str) -> Self {
        let mut client = Client::connect(url, NoTls).unwrap();
        let [send, read, delete] = [
            // The shorter forms of `send` are wrappers of this one, which cost a plan each call.
            "SELECT pgmq.send($1::text, to_jsonb($2::text), NULL::jsonb, clock_timestamp())",
            "SELECT msg_id, message FROM pgmq.read($1::text, 30, 1)",
            "SELECT pgmq.delete($1::text, $2::bigint)",
        ]
        .map(|sql| client.prepare(sql).unwrap());
        Self { client, send, read, delete }
    }
}

struct Peer {
    connections: Vec<Mutex<Connection>>,
    queues: Vec<String>,
}

impl workload::ServerQueue for Peer {
    fn connect(url: &str, clients: usize, _repositories: usize) -> Self {
        let install = async {
            let pgmq = pgmq::PGMQueueExt::new(url.into(), 1).await.unwrap();
            pgmq.install_sql_from_embedded().await.unwrap();
        };
        tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(install);

        let queues: Vec<_> = (0..clients).map(|n| format!("agent_{n}")).collect();
        let connect = |queue: &String| {
            let mut connection = Connection::open(url);
            connection.client.execute("SELECT pgmq.create($1)", &[queue]).unwrap();
            Mutex::new(connection)
        };
        Self { connections: queues.iter().map(connect).collect(), queues }
    }

    fn enqueue(&self, client: usize, context: usize, text: &str) {
        let Connection { client, send, .. } = &mut *self.connections[client].lock().unwrap();
        client.query_one(send, &[&self.queues[context], &text]).unwrap();
    }

    fn take(&self, client: usize, context: usize) -> bool {
        let Connection { client, read, delete, .. } = &mut *self.connections[client].lock().unwrap();
        let queue = &self.queues[context];
        let Some(message) = client.query_opt(read, &[queue]).unwrap() else { return false };
        client.query_one(delete, &[queue, &message.get::<_, i64>(0)]).unwrap().get(0)
    }
}

fn main() {
    let arguments: Vec<String> = std::env::args().collect();
    workload::contend_on_server::<Peer>(&arguments[1], &arguments[2]);
}
