//! The viewer's server. Recordings are private, so it answers only this machine, and only with the secret.

mod assets;
mod served;
mod server;
mod single_page;

pub(crate) use served::Served;
pub(crate) use single_page::single_page;

use anyhow::{Result, anyhow};
use assets::Assets;
use std::io::{self, Read};
use std::net::{Ipv4Addr, SocketAddr, TcpListener};

pub(crate) struct Viewer {
    listener: TcpListener,
    address: SocketAddr,
    site: Site,
}

struct Site {
    secret: String,
    assets: Assets,
    /// The files of one group may join. They are numbered straight through.
    groups: Vec<Vec<Served>>,
}

struct Reply<'a> {
    status: u16,
    content_type: &'static str,
    length: u64,
    body: Box<dyn Read + Send + 'a>,
}

impl<'a> Reply<'a> {
    fn of(status: u16, content_type: &'static str, body: impl AsRef<[u8]> + Send + 'a) -> Self {
        Self { status, content_type, length: body.as_ref().len() as u64, body: Box::new(io::Cursor::new(body)) }
    }

    fn refusal(status: u16, why: &'static str) -> Self {
        Self::of(status, "text/plain", why)
    }
}

impl Viewer {
    pub(crate) fn bind(port: u16, groups: Vec<Vec<Served>>) -> Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port))
            .map_err(|error| anyhow!("port {port} cannot be used: {error}; choose another with --port"))?;
        let mut secret = [0; 16];
        getrandom::fill(&mut secret).map_err(|error| anyhow!("no secret could be made: {error}"))?;
        let site = Site { secret: format!("{:032x}", u128::from_le_bytes(secret)), assets: Assets::unpack()?, groups };
        Ok(Self { address: listener.local_addr()?, listener, site })
    }

    /// The query tells the page that there are files to fetch, so that on a static host it asks for none.
    pub(crate) fn address(&self) -> String {
        format!("http://{}/{}/?served", self.address, self.site.secret)
    }

    /// It goes on until the process ends.
    pub(crate) fn serve(self) -> Result<()> {
        Ok(server::serve(self.listener, Box::leak(Box::new(self.site)))?)
    }
}

impl Site {
    fn reply(&self, method: &str, hosts: &[&str], path: &str) -> Reply<'_> {
        if !matches!(hosts, [host] if is_loopback(host)) {
            return Reply::refusal(403, "Highwater answers only to 127.0.0.1 and localhost.\n");
        }
        if !matches!(method, "GET" | "HEAD") {
            return Reply::refusal(405, "Highwater serves only GET and HEAD.\n");
        }
        let path = path.strip_prefix('/').and_then(|path| path.split_once('/'));
        let found = path.filter(|(secret, _)| is_equal(secret, &self.secret)).and_then(|(_, path)| self.find(path));
        found.unwrap_or_else(|| {
            Reply::refusal(404, "Not found. Open the whole address that `highwater view` printed.\n")
        })
    }

    /// No part of a request ever becomes a path on disk: files are found by number, and assets in memory.
    fn find(&self, path: &str) -> Option<Reply<'_>> {
        if path == "files" {
            let names: Vec<Vec<&str>> =
                self.groups.iter().map(|group| group.iter().map(Served::name).collect()).collect();
            return Some(Reply::of(200, "application/json", serde_json::to_vec(&names).ok()?));
        }
        if let Some(number) = path.strip_prefix("files/") {
            let (length, body) = self.groups.iter().flatten().nth(number.parse().ok()?)?.contents().ok()?;
            return Some(Reply { status: 200, content_type: "application/octet-stream", length, body: Box::new(body) });
        }
        let (content_type, bytes) = self.assets.get(if path.is_empty() { "index.html" } else { path })?;
        Some(Reply::of(200, content_type, bytes))
    }
}

/// A page elsewhere can point its own name at this machine, but cannot make the browser send one of these.
/// Any port will do, since a tunnel may change it.
fn is_loopback(host: &str) -> bool {
    let name = host.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok()).map_or(host, |(name, _)| name);
    ["127.0.0.1", "localhost", "[::1]"].iter().any(|known| name.eq_ignore_ascii_case(known))
}

/// Takes as long for a near miss as for a far one.
fn is_equal(guess: &str, secret: &str) -> bool {
    guess.len() == secret.len() && guess.bytes().zip(secret.bytes()).fold(0, |differs, (a, b)| differs | (a ^ b)) == 0
}
