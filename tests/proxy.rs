//! Stands between a cluster and its S3 server, and misbehaves on request.

use std::{
    io::{self, BufRead, BufReader, Read, Write},
    net::{Shutdown, TcpListener, TcpStream},
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, Ordering},
    },
    thread,
};

#[derive(Clone, Copy, PartialEq)]
pub enum Mood {
    Calm,
    /// Answers every third request with 503, half of them after the server has carried it out.
    Flaky,
    /// Takes requests, and never answers them.
    Stalled,
    /// Hangs up.
    Down,
}

pub struct Proxy {
    pub address: String,
    state: Arc<State>,
}

struct State {
    server: String,
    mood: Mutex<Mood>,
    requests: AtomicU64,
    faults: AtomicU64,
}

impl Proxy {
    pub fn before(server: &str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let state = Arc::new(State {
            server: server.into(),
            mood: Mood::Calm.into(),
            requests: 0.into(),
            faults: 0.into(),
        });
        let shared = state.clone();
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let state = shared.clone();
                thread::spawn(move || state.relay(client));
            }
        });
        Self { address, state }
    }

    pub fn set(&self, mood: Mood) {
        *self.state.mood.lock().unwrap() = mood;
    }

    /// How many requests it has spoilt.
    pub fn faults(&self) -> u64 {
        self.state.faults.load(Ordering::Relaxed)
    }
}

impl State {
    /// One request a connection.
    fn relay(&self, mut client: TcpStream) -> io::Result<()> {
        let (mut reader, mut head, mut length) =
            (BufReader::new(client.try_clone()?), String::new(), 0);
        for line in reader.by_ref().lines() {
            let line = line?;
            if line.is_empty() {
                break;
            }
            length = line.strip_prefix("content-length: ").map_or(length, |n| n.parse().unwrap());
            head += &format!("{line}\r\n");
        }
        let (mood, number) =
            (*self.mood.lock().unwrap(), self.requests.fetch_add(1, Ordering::Relaxed));
        let is_spoilt = mood != Mood::Calm && (mood != Mood::Flaky || number % 3 == 0);
        self.faults.fetch_add(is_spoilt.into(), Ordering::Relaxed);
        match mood {
            Mood::Down => return client.shutdown(Shutdown::Both),
            Mood::Stalled => return io::copy(&mut reader, &mut io::sink()).map(drop),
            Mood::Calm | Mood::Flaky => {}
        }
        let mut body = reader.take(length);
        if is_spoilt && number % 2 == 0 {
            io::copy(&mut body, &mut io::sink())?;
        } else {
            let mut server = TcpStream::connect(&self.server)?;
            server.write_all(format!("{head}connection: close\r\n\r\n").as_bytes())?;
            io::copy(&mut body, &mut server)?;
            if !is_spoilt {
                return io::copy(&mut server, &mut client).map(drop);
            }
            io::copy(&mut server, &mut io::sink())?;
        }
        client
            .write_all(b"HTTP/1.1 503 Slow Down\r\ncontent-length: 0\r\nconnection: close\r\n\r\n")
    }
}
