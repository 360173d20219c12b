//! Parses a Redis URL, adds the credentials from the environment, and opens sockets to the server.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{IpAddr, TcpStream, ToSocketAddrs};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::Duration;
use std::{env, fmt, fs};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use redis::{ConnectionAddr, IntoConnectionInfo};
use rustls::crypto::ring;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};

pub const PASSWORD_VARIABLE: &str = "LEAKY_REDIS_PASSWORD";
pub const CERTIFICATE_VARIABLES: [&str; 2] = ["LEAKY_REDIS_CERT", "LEAKY_REDIS_KEY"];
/// The time limit for connecting to Redis, and for each read and write on the socket.
pub const TIMEOUT: Duration = Duration::from_secs(2);
const ESCAPED_IN_USER: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

#[derive(Clone)]
pub struct RedisAddress {
    pub server: ConnectionAddr,
    pub user: Option<String>,
    pub password: Option<String>,
    pub database: i64,
    pub tls: Option<Arc<ClientConfig>>,
    /// The bucket's name within Redis: the part of the URL after the `#`.
    name: String,
}

pub trait Socket: Read + Write + Send {}
impl<T: Read + Write + Send> Socket for T {}

impl RedisAddress {
    pub fn parse(url: &str) -> Result<Self, String> {
        let wrong = || {
            format!(
                "a Redis bucket is named like redis://host:6379/0#github, with its own name after the #. \
                 A password with special characters goes in {PASSWORD_VARIABLE}"
            )
        };
        let (server, name) = url.split_once('#').ok_or_else(wrong)?;
        let info = server.into_connection_info().map_err(|error| {
            if error.to_string().contains("database number") {
                format!("the database, after the host, must be a number: {}", wrong())
            } else {
                wrong()
            }
        })?;
        // If the password in a URL contains `#`, the rest of the password would be taken for the
        // bucket's name and shown in messages. Such a name always contains the `@` that ends the
        // password, so reject names with `@`.
        if name.is_empty() || name.contains('@') {
            return Err(wrong());
        }
        let (server, settings) = (info.addr().clone(), info.redis_settings());
        let from_environment = env::var(PASSWORD_VARIABLE).ok().filter(|it| !it.is_empty());
        let password = settings.password().map(String::from).or(from_environment);
        // In `redis://WORD@host`, the redis crate takes WORD as the user name, but redis-cli takes
        // WORD as the password. leaky shows user names in messages, which could reveal that
        // password. So keep the user name only if a separate password is given.
        let user = settings.username().filter(|_| password.is_some()).map(String::from);
        let tls = match server {
            ConnectionAddr::TcpTls { .. } => Some(Arc::new(tls_config()?)),
            _ => None,
        };
        Ok(Self { server, user, password, database: settings.db(), tls, name: name.into() })
    }

    pub fn key(&self) -> String {
        format!("leaky:{}", self.name)
    }

    /// Returns the address of another node of the same cluster. An empty `host` means the host in
    /// the URL.
    pub fn node(&self, host: &str, port: u16) -> ConnectionAddr {
        let mut node = self.server.clone();
        if let ConnectionAddr::Tcp(old_host, old_port)
        | ConnectionAddr::TcpTls { host: old_host, port: old_port, .. } = &mut node
        {
            *old_port = port;
            if !host.is_empty() {
                *old_host = host.into();
            }
        }
        node
    }

    /// Opens a socket to `node`, and completes the TLS handshake if the URL asks for TLS. The redis
    /// crate's own connection is not used, because it cannot check a node's certificate against the
    /// host name in the URL.
    pub fn connect(&self, node: &ConnectionAddr) -> io::Result<Box<dyn Socket>> {
        match (node, &self.server, &self.tls) {
            (ConnectionAddr::Unix(path), ..) => {
                let stream = UnixStream::connect(path)?;
                stream.set_read_timeout(Some(TIMEOUT))?;
                stream.set_write_timeout(Some(TIMEOUT))?;
                Ok(Box::new(stream))
            }
            (ConnectionAddr::Tcp(host, port), ..) => Ok(Box::new(connect_tcp(host, *port)?)),
            (
                ConnectionAddr::TcpTls { host, port, .. },
                ConnectionAddr::TcpTls { host: host_in_url, .. },
                Some(config),
            ) => {
                // Cluster nodes are often announced by IP address, while their certificates carry
                // only the host name of the cluster.
                let is_address = |host: &str| host.parse::<IpAddr>().is_ok();
                let name =
                    if is_address(host) && !is_address(host_in_url) { host_in_url } else { host };
                let name = ServerName::try_from(name.clone()).map_err(io::Error::other)?;
                let mut tls =
                    ClientConnection::new(config.clone(), name).map_err(io::Error::other)?;
                let mut stream = connect_tcp(host, *port)?;
                tls.complete_io(&mut stream)?;
                Ok(Box::new(StreamOwned::new(tls, stream)))
            }
            _ => Err(ErrorKind::Unsupported.into()),
        }
    }
}

fn connect_tcp(host: &str, port: u16) -> io::Result<TcpStream> {
    let mut connected = Err(ErrorKind::AddrNotAvailable.into());
    for address in (host, port).to_socket_addrs()? {
        connected = connected.or_else(|_| TcpStream::connect_timeout(&address, TIMEOUT));
    }
    let stream = connected?;
    stream.set_nodelay(true)?;
    stream.set_read_timeout(Some(TIMEOUT))?;
    stream.set_write_timeout(Some(TIMEOUT))?;
    Ok(stream)
}

/// Builds the TLS configuration. Servers are verified against the certificates in `SSL_CERT_FILE`,
/// or against the system's certificates if that variable is unset. If environment variables name a
/// client certificate, leaky presents that certificate to the server.
fn tls_config() -> Result<ClientConfig, String> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but is small to build")]
    let builder = ClientConfig::builder_with_provider(ring::default_provider().into())
        .with_safe_default_protocol_versions()
        .expect("ring supports TLS 1.2 and 1.3")
        .with_root_certificates(roots);
    let [certificate, key] = CERTIFICATE_VARIABLES.map(|variable| {
        let path = env::var_os(variable).filter(|path| !path.is_empty())?;
        Some(fs::read(path).map_err(|error| format!("cannot read the file in {variable}: {error}")))
    });
    let both = CERTIFICATE_VARIABLES.join(" and ");
    match (certificate.transpose()?, key.transpose()?) {
        (None, None) => Ok(builder.with_no_client_auth()),
        (Some(certificate), Some(key)) => {
            let wrong = || format!("{both} have to name a certificate and its key, in PEM");
            let chain: Result<_, _> = CertificateDer::pem_slice_iter(&certificate).collect();
            let key = PrivateKeyDer::from_pem_slice(&key).map_err(|_| wrong())?;
            let chain: Vec<_> =
                chain.ok().filter(|chain: &Vec<_>| !chain.is_empty()).ok_or_else(wrong)?;
            builder.with_client_auth_cert(chain, key).map_err(explain_unusable_certificate)
        }
        _ => Err(format!("a client certificate needs both {both}")),
    }
}

/// Explains why rustls rejected a client certificate and key that were both valid PEM.
fn explain_unusable_certificate(error: rustls::Error) -> String {
    let [certificate, key] = CERTIFICATE_VARIABLES;
    match error {
        rustls::Error::InconsistentKeys(_) => {
            format!("the key in {key} does not belong to the certificate in {certificate}")
        }
        // rustls has no error variant of its own for an old X.509 version.
        _ if error.to_string().contains("UnsupportedCertVersion") => format!(
            "the certificate in {certificate} is X.509 version 1, and leaky needs version 3; \
             sign it again with an extension, as in \
             `openssl x509 -req -extfile <(echo extendedKeyUsage=clientAuth) ...`"
        ),
        _ => format!("the certificate in {certificate} or the key in {key} is unusable: {error}"),
    }
}

/// Formats the address as a URL without the password, for use in messages.
impl fmt::Display for RedisAddress {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { server, database, name, .. } = self;
        let user = self.user.as_ref().map(|user| utf8_percent_encode(user, ESCAPED_IN_USER));
        if let ConnectionAddr::Unix(path) = server {
            let user = user.map_or(String::new(), |user| format!("&user={user}"));
            return write!(f, "redis+unix://{}?db={database}{user}#{name}", path.display());
        }
        let scheme = if self.tls.is_some() { "rediss" } else { "redis" };
        let user = user.map_or(String::new(), |user| format!("{user}@"));
        write!(f, "{scheme}://{user}{server}/{database}#{name}")
    }
}
