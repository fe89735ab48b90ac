//! Taking a configuration apart into its hosts, so that each can be tried with a deadline of its own.

use std::hash::{BuildHasher, RandomState};
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::sync::mpsc;
use std::time::{Duration, Instant};
use std::{fmt, io, thread};

use postgres::Config;
use postgres::config::{Host, LoadBalanceHosts};

/// One entry of the list of hosts.
pub struct Endpoint {
    host: Host,
    /// The address to use instead of looking the host up.
    hostaddr: Option<IpAddr>,
    port: u16,
}

#[derive(Clone)]
pub enum Address {
    Tcp(SocketAddr),
    #[cfg(unix)]
    Unix(std::path::PathBuf),
}

/// The hosts in the order to try them. There are none if the lists in `config` do not match.
pub fn endpoints(config: &Config) -> Vec<Endpoint> {
    let (hosts, hostaddrs, ports) = (config.get_hosts(), config.get_hostaddrs(), config.get_ports());
    let count = hosts.len().max(hostaddrs.len());
    if ![0, count].contains(&hosts.len())
        || ![0, count].contains(&hostaddrs.len())
        || ![0, 1, count].contains(&ports.len())
    {
        return Vec::new();
    }
    let endpoint = |index: usize| Endpoint {
        host: hosts.get(index).cloned().unwrap_or_else(|| Host::Tcp(hostaddrs[index].to_string())),
        hostaddr: hostaddrs.get(index).copied(),
        port: ports.get(index).or(ports.first()).copied().unwrap_or(5432),
    };
    let mut order: Vec<_> = (0..count).collect();
    if config.get_load_balance_hosts() == LoadBalanceHosts::Random {
        let random = RandomState::new();
        order.sort_by_key(|index| random.hash_one(index));
    }
    order.into_iter().map(endpoint).collect()
}

/// Copies all but the hosts, which the driver has no way to remove. By default, TCP gives up on a
/// dead host within about 25 s.
pub fn common_config(config: &Config) -> Config {
    let mut common = Config::new();
    let has_own_idle = config.get_keepalives_idle() != common.get_keepalives_idle();
    common
        .application_name(config.get_application_name().unwrap_or("midturn"))
        .channel_binding(config.get_channel_binding())
        .target_session_attrs(config.get_target_session_attrs())
        .keepalives(config.get_keepalives())
        .keepalives_idle(if has_own_idle { config.get_keepalives_idle() } else { Duration::from_secs(10) })
        .keepalives_interval(config.get_keepalives_interval().unwrap_or(Duration::from_secs(5)))
        .keepalives_retries(config.get_keepalives_retries().unwrap_or(3))
        .tcp_user_timeout(config.get_tcp_user_timeout().copied().unwrap_or(Duration::from_secs(25)));
    if let Some(user) = config.get_user() {
        common.user(user);
    }
    if let Some(password) = config.get_password() {
        common.password(password);
    }
    if let Some(dbname) = config.get_dbname() {
        common.dbname(dbname);
    }
    if let Some(options) = config.get_options() {
        common.options(options);
    }
    common
}

impl Endpoint {
    /// The name that the server's certificate should have, or the folder of its socket.
    pub fn name(&self) -> String {
        match &self.host {
            Host::Tcp(name) => name.clone(),
            #[cfg(unix)]
            Host::Unix(folder) => folder.display().to_string(),
        }
    }

    pub fn resolve(&self, deadline: Instant) -> io::Result<Vec<Address>> {
        match (&self.host, self.hostaddr.or_else(|| self.name().parse().ok())) {
            (_, Some(ip)) => Ok(vec![Address::Tcp((ip, self.port).into())]),
            (Host::Tcp(name), None) => look_up(name.clone(), self.port, deadline),
            #[cfg(unix)]
            (Host::Unix(folder), None) => Ok(vec![Address::Unix(folder.join(format!(".s.PGSQL.{}", self.port)))]),
        }
    }
}

/// The system's resolver cannot be interrupted, so it gets a thread, which ends when it gives up.
fn look_up(name: String, port: u16, deadline: Instant) -> io::Result<Vec<Address>> {
    let (sender, answer) = mpsc::channel();
    let resolve = move || drop(sender.send((name, port).to_socket_addrs()));
    thread::Builder::new().name("midturn-resolve".into()).spawn(resolve)?;
    match answer.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
        Ok(addresses) => Ok(addresses?.map(Address::Tcp).collect()),
        Err(_) => Err(io::Error::new(io::ErrorKind::TimedOut, "looking up the host's name took too long")),
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.name() {
            name if name.contains(':') => write!(f, "[{name}]:{}", self.port),
            name => write!(f, "{name}:{}", self.port),
        }
    }
}
