//! The connection to Redis. It follows a cluster's redirections to the node that has the key, and
//! translates Redis errors into messages that tell the user what to do.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Read};
use std::mem;

use redis::{Cmd, ConnectionAddr, Parser, RedisError, RedisResult, Value, from_redis_value};

use super::address::{CERTIFICATE_VARIABLES, PASSWORD_VARIABLE, RedisAddress, Socket, TIMEOUT};
use crate::named::error::StoreError;
use crate::pace::Time;
use crate::quote::escaped;
use crate::sys;

/// The limit on MOVED and ASK redirections for one command. It is reached only while the nodes of a
/// cluster disagree about which node has the key.
const MAX_REDIRECTIONS: usize = 6;
const TLS_HINT: &str = " (does that port speak TLS? If not, write redis://)";
const PLAIN_HINT: &str = " (if that port speaks TLS, write rediss://)";

pub struct Link {
    address: RedisAddress,
    /// The known nodes of the cluster, or just the one server. The first node is in use. If that
    /// node fails, it moves to the back and the next node is tried.
    nodes: VecDeque<ConnectionAddr>,
    connection: Option<NodeConnection>,
    /// Whether CLUSTER SLOTS has been answered, so that `nodes` is complete.
    knows_cluster: bool,
    was_ever_answered: bool,
}

/// A reply from Redis, with the local times at which the command was sent and the reply arrived.
pub struct Response {
    pub value: Value,
    pub asked_at: Time,
    pub answered_at: Time,
}

struct NodeConnection {
    socket: Box<dyn Socket>,
    parser: Parser,
    /// The number of commands that have been sent and whose replies have not been read yet.
    unread_replies: usize,
}

impl Link {
    pub fn new(address: RedisAddress) -> Self {
        let nodes = [address.server.clone()].into();
        Self { address, nodes, connection: None, knows_cluster: false, was_ever_answered: false }
    }

    /// Sends `command` and returns the reply. The command is sent again only after a redirection,
    /// so Redis runs it at most once.
    pub fn query(&mut self, command: &Cmd) -> Result<Response, StoreError> {
        let mut is_migrating = false;
        for _ in 0..MAX_REDIRECTIONS {
            let reused = self.connection.is_some();
            let error = match self.try_query(command, is_migrating) {
                Ok(response) => return Ok(response),
                Err(error) => error,
            };
            if let Some((node, _)) = error.redirect_node() {
                is_migrating = error.code() == Some("ASK");
                self.follow(node);
                continue;
            }
            // Redis may close a connection that has been idle. That is not an outage, so the caller
            // can reconnect to the same node at once.
            let is_closed = reused && error.is_connection_dropped();
            let error = if is_closed { StoreError::Unconfirmed } else { self.explain(&error) };
            self.connection = None;
            self.nodes.rotate_left(usize::from(!is_closed));
            return Err(error);
        }
        Err(StoreError::Outage("Redis keeps redirecting us".into()))
    }

    /// Sends `command` without waiting for the reply, and ignores any failure. The next query reads
    /// and discards the reply.
    pub fn post(&mut self, command: &Cmd) {
        self.connection.take_if(|connection| connection.send(command).is_err());
    }

    /// Sends `command` to the current node, connecting first if necessary. `is_migrating` means
    /// that Redis is moving the key to this node and has redirected the command with ASK. The node
    /// then requires an ASKING command first.
    fn try_query(&mut self, command: &Cmd, is_migrating: bool) -> RedisResult<Response> {
        let connection = match &mut self.connection {
            Some(connection) => connection,
            None => {
                let socket = self.address.connect(&self.nodes[0])?;
                let connection =
                    NodeConnection { socket, parser: Parser::new(), unread_replies: 0 };
                let connection = self.connection.insert(connection);
                connection.log_in(&self.address)?;
                connection
            }
        };
        let asked_at = sys::now();
        if is_migrating {
            connection.send(&redis::cmd("ASKING"))?;
        }
        // CLUSTER SLOTS is pipelined behind the first command, so that finding the other nodes
        // costs no extra round trip.
        let asks_for_nodes = !mem::replace(&mut self.knows_cluster, true);
        connection.send(command)?;
        if asks_for_nodes {
            connection.send(redis::cmd("CLUSTER").arg("SLOTS"))?;
        }
        let answer = connection.receive(usize::from(asks_for_nodes));
        let answered_at = sys::now();
        if asks_for_nodes {
            match connection.receive(0) {
                Ok(slots) => self.learn_nodes(slots),
                Err(_) => self.knows_cluster = false,
            }
        }
        let value = answer?;
        self.was_ever_answered = true;
        Ok(Response { value: value.extract_error()?, asked_at, answered_at })
    }

    /// Adds the nodes in `slots`, the reply to CLUSTER SLOTS, as fallbacks in case the current node
    /// fails. A server that is not in a cluster replies with an error, which adds no nodes.
    fn learn_nodes(&mut self, slots: Value) {
        // Each entry of the reply is `[first slot, last slot, node, ...]`, and each node starts
        // with a host and a port.
        let ranges = from_redis_value::<Vec<Vec<Value>>>(slots).unwrap_or_default();
        for node in ranges.into_iter().flat_map(|range| range.into_iter().skip(2)) {
            let fields = node.into_sequence().unwrap_or_default().into_iter().take(2).collect();
            if let Ok((host, port)) = from_redis_value::<(String, u16)>(Value::Array(fields)) {
                let node = self.address.node(&host, port);
                if !self.nodes.contains(&node) {
                    self.nodes.push_back(node);
                }
            }
        }
    }

    /// Makes `node`, which is given as `HOST:PORT`, the node that the next command is sent to.
    fn follow(&mut self, node: &str) {
        self.connection = None;
        let (host, port) = node.rsplit_once(':').unwrap_or_default();
        if let Ok(port) = port.parse() {
            let node = self.address.node(host, port);
            self.nodes.retain(|known| *known != node);
            self.nodes.push_front(node);
        }
    }

    fn is_sentinel(&mut self) -> bool {
        let role = self.connection.as_mut().and_then(|it| it.query(&redis::cmd("ROLE")).ok());
        let role = role.and_then(|role| role.into_sequence().ok()).unwrap_or_default();
        role.first() == Some(&Value::BulkString(b"sentinel".into()))
    }

    /// Classifies `error` as an outage or a permanent failure, and words it for the user.
    fn explain(&mut self, error: &RedisError) -> StoreError {
        let mut text = error.detail().map_or_else(|| error.to_string(), String::from);
        // An error reply may quote the failed command, and an AUTH command contains the password.
        if let Some(password) = self.address.password.as_ref().filter(|_| !error.is_io_error()) {
            text = text.replace(password, "***");
        }
        let (code, text) = (error.code().unwrap_or_default(), escaped(text.as_bytes()));
        let says = |words: &[&str]| words.iter().any(|word| text.contains(word));
        let key = escaped(self.address.key().as_bytes());
        let hint = self.scheme_hint(error);
        StoreError::Permanent(if error.is_timeout() {
            let seconds = TIMEOUT.as_secs();
            return StoreError::Outage(format!("Redis did not answer within {seconds} s{hint}"));
        } else if says(&["max number of clients"]) {
            return StoreError::Outage("Redis has as many clients as it allows".into());
        } else if code == "NOAUTH" || says(&["Authentication required", "unauthenticated"]) {
            format!("Redis wants a password; put it in {PASSWORD_VARIABLE}")
        } else if code == "WRONGPASS" && self.address.user.is_some() {
            "Redis refused the user or the password".into()
        } else if code == "WRONGPASS" || says(&["without any password configured"]) {
            "Redis refused the password; if it is a user's, write redis://USER@HOST".into()
        } else if says(&["unknown command"]) && self.is_sentinel() {
            "that port is a Sentinel's, which stores nothing; give the address of the primary"
                .into()
        } else if code == "NOPERM"
            || says(&["permission", "can't run", "can't access", "unknown command"])
        {
            format!(
                "the Redis user has to be allowed EVAL, GET, SET and TIME on the key '{key}', \
                 and SELECT for a database other than 0"
            )
        } else if says(&["DB index", "SELECT is not allowed"]) {
            format!("Redis has no database {}", self.address.database)
        } else if code == "WRONGTYPE" || says(&["wrong kind of value"]) {
            format!("the key '{key}' holds something other than a bucket")
        } else if code == "DENIED" {
            "Redis is in protected mode, and takes no clients from other machines".into()
        } else if says(&["CertificateRequired"]) {
            format!("Redis wants a client certificate, in {}", CERTIFICATE_VARIABLES.join(" and "))
        } else if says(&["CaUsedAsEndEntity"]) {
            "the server's certificate is marked as an authority's, as a self-signed one is by \
             default; make it with `-addext basicConstraints=CA:FALSE`, and name it in SSL_CERT_FILE"
                .into()
        } else if says(&["UnknownIssuer"]) {
            "the server's certificate is signed by nobody that this machine trusts; \
             name the signer's certificate in SSL_CERT_FILE"
                .into()
        } else if says(&["ertificate", "UnknownCA"]) {
            format!("a certificate was not accepted: {text}")
        } else if says(&["corrupt message"]) && !self.was_ever_answered {
            format!("the answer is not TLS{TLS_HINT}")
        } else if error.is_io_error() {
            return StoreError::Outage(text + hint);
        } else {
            return StoreError::Outage(format!("Redis: {text}"));
        })
    }

    /// Returns a hint to switch between `redis://` and `rediss://`, or an empty string. The hint is
    /// given if a server that has never answered hangs up or ignores the TLS handshake.
    fn scheme_hint(&self, error: &RedisError) -> &'static str {
        let hung_up = error.is_connection_dropped() && !error.is_connection_refusal();
        match self.address.server {
            _ if self.was_ever_answered => "",
            ConnectionAddr::TcpTls { .. } if hung_up || error.is_timeout() => TLS_HINT,
            ConnectionAddr::Tcp(..) if hung_up => PLAIN_HINT,
            _ => "",
        }
    }
}

impl NodeConnection {
    fn log_in(&mut self, address: &RedisAddress) -> RedisResult<()> {
        if let Some(password) = &address.password {
            self.query(redis::cmd("AUTH").arg(&address.user).arg(password))?;
        }
        if address.database != 0 {
            self.query(redis::cmd("SELECT").arg(address.database))?;
        }
        Ok(())
    }

    fn query(&mut self, command: &Cmd) -> RedisResult<Value> {
        self.send(command)?;
        self.receive(0)?.extract_error()
    }

    fn send(&mut self, command: &Cmd) -> io::Result<()> {
        self.unread_replies += 1;
        self.socket.write_all(&command.get_packed_command())?;
        self.socket.flush()
    }

    /// Reads the reply to one of several commands that were sent together. `later` selects the
    /// command: 0 is the last one sent, 1 the one before, and so on. Unread replies to earlier
    /// commands are discarded. The returned value may be an error reply from Redis.
    fn receive(&mut self, later: usize) -> RedisResult<Value> {
        loop {
            let value = self.parser.parse_value(Uninterrupted(&mut *self.socket))?;
            self.unread_replies -= 1;
            if self.unread_replies == later {
                return Ok(value);
            }
        }
    }
}

/// A reader that retries after `EINTR`. A read from a socket that has a timeout is interrupted by
/// any signal, even when the process is merely suspended and resumed.
struct Uninterrupted<'a>(&'a mut dyn Socket);

impl Read for Uninterrupted<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            match self.0.read(buffer) {
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                result => return result,
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::net::TcpListener;
    use std::thread;

    use super::*;

    #[test]
    fn a_command_whose_answer_is_lost_is_not_sent_again() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("redis://{}#q", listener.local_addr().unwrap());
        let server = thread::spawn(move || {
            let (mut stream, mut parser) = (listener.accept().unwrap().0, Parser::new());
            // These are the replies to FIRST, to CLUSTER SLOTS and to SECOND, which gets no reply.
            for answer in ["+OK\r\n", "-ERR no cluster\r\n", ""] {
                parser.parse_value(&stream).unwrap();
                stream.write_all(answer.as_bytes()).unwrap();
            }
            listener
        });
        let mut link = Link::new(RedisAddress::parse(&url).unwrap());
        assert!(link.query(&redis::cmd("FIRST")).is_ok());
        assert!(matches!(link.query(&redis::cmd("SECOND")), Err(StoreError::Unconfirmed)));
        let listener = server.join().unwrap();
        listener.set_nonblocking(true).unwrap();
        assert!(listener.accept().is_err());
    }
}
