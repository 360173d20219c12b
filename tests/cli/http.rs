//! A minimal HTTP server on loopback, whose replies are computed by the test.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;

pub struct Request {
    pub method: String,
    /// The path and the query, still percent-encoded.
    pub target: String,
    pub body: String,
}

pub struct Reply {
    pub status: u16,
    /// Extra header lines, each ending in CRLF.
    pub headers: String,
    pub body: String,
}

impl Reply {
    pub fn new(status: u16, body: impl Into<String>) -> Self {
        Self { status, headers: String::new(), body: body.into() }
    }

    pub fn with_header(mut self, name: &str, value: &str) -> Self {
        self.headers += &format!("{name}: {value}\r\n");
        self
    }
}

/// Starts a server that replies to each request with the result of `answer`. Returns its URL.
pub fn serve(answer: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let answer = Arc::new(answer);
    thread::spawn(move || {
        for connection in listener.incoming() {
            let (answer, mut connection) = (answer.clone(), connection.unwrap());
            thread::spawn(move || {
                let Reply { status, headers, body } = answer(&read_request(&connection));
                let headers = format!("{headers}Content-Length: {}\r\n", body.len());
                let reply =
                    format!("HTTP/1.1 {status} \r\nConnection: close\r\n{headers}\r\n{body}");
                let _ = connection.write_all(reply.as_bytes());
            });
        }
    });
    url
}

fn read_request(connection: &TcpStream) -> Request {
    let mut reader = BufReader::new(connection);
    let lines = reader.by_ref().lines().map(Result::unwrap);
    let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
    let length = head.iter().find_map(|line| line.strip_prefix("Content-Length: "));
    let mut body = vec![0; length.map_or(0, |length| length.parse().unwrap())];
    reader.read_exact(&mut body).unwrap();
    let words: Vec<_> = head[0].split(' ').collect();
    Request {
        method: words[0].into(),
        target: words[1].into(),
        body: String::from_utf8(body).unwrap(),
    }
}
