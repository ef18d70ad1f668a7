//! The viewer's server. Recordings are private, so it answers only this machine, and only with the secret.

mod assets;
mod served;
mod server;
mod single_page;

pub(crate) use served::ServedFile;
pub(crate) use single_page::{PackedRecording, single_page};

use anyhow::{Result, anyhow};
use assets::Assets;
use hyper::StatusCode;
use std::io::{self, Read};
use std::net::{Ipv4Addr, SocketAddr, TcpListener};

pub(crate) struct ViewerServer {
    listener: TcpListener,
    address: SocketAddr,
    site: Site,
}

struct Site {
    secret: String,
    assets: Assets,
    /// The files of one group may join. They are numbered straight through.
    groups: Vec<Vec<ServedFile>>,
}

struct Reply<'a> {
    status: StatusCode,
    content_type: &'static str,
    length: u64,
    /// Changes when a served file is rewritten.
    version: Option<String>,
    body: Box<dyn Read + Send + 'a>,
}

impl<'a> Reply<'a> {
    fn of(status: StatusCode, content_type: &'static str, body: impl AsRef<[u8]> + Send + 'a) -> Self {
        Self {
            status,
            content_type,
            length: body.as_ref().len() as u64,
            version: None,
            body: Box::new(io::Cursor::new(body)),
        }
    }

    fn refusal(status: StatusCode, reason: &'static str) -> Self {
        Self::of(status, "text/plain", reason)
    }
}

impl ViewerServer {
    pub(crate) fn bind(port: u16, groups: Vec<Vec<ServedFile>>) -> Result<Self> {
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

    /// Serves until the process ends.
    pub(crate) fn serve(self) -> Result<()> {
        Ok(server::serve(self.listener, Box::leak(Box::new(self.site)))?)
    }
}

impl Site {
    fn reply(&self, method: &str, hosts: &[&str], path: &str) -> Reply<'_> {
        if !matches!(hosts, [host] if is_loopback(host)) {
            return Reply::refusal(StatusCode::FORBIDDEN, "Highwater answers only to 127.0.0.1 and localhost.\n");
        }
        if !matches!(method, "GET" | "HEAD") {
            return Reply::refusal(StatusCode::METHOD_NOT_ALLOWED, "Highwater serves only GET and HEAD.\n");
        }
        if let Some((secret, path)) = path.strip_prefix('/').and_then(|path| path.split_once('/'))
            && is_equal_in_constant_time(secret, &self.secret)
            && let Some(reply) = self.find(path)
        {
            return reply;
        }
        Reply::refusal(StatusCode::NOT_FOUND, "Not found. Open the whole address that `highwater view` printed.\n")
    }

    /// No part of a request ever becomes a path on disk: files are found by number, and assets in memory.
    fn find(&self, path: &str) -> Option<Reply<'_>> {
        if path == "files" {
            let names: Vec<Vec<&str>> =
                self.groups.iter().map(|group| group.iter().map(ServedFile::name).collect()).collect();
            return Some(Reply::of(StatusCode::OK, "application/json", serde_json::to_vec(&names).ok()?));
        }
        if let Some(number) = path.strip_prefix("files/") {
            let file = self.groups.iter().flatten().nth(number.parse().ok()?)?;
            return Some(reply_with(file));
        }
        let name = if path.is_empty() { "index.html" } else { path };
        Some(Reply::of(StatusCode::OK, assets::content_type(name), self.assets.get(name)?))
    }
}

fn reply_with(file: &ServedFile) -> Reply<'_> {
    let Ok(contents) = file.contents() else {
        return Reply::refusal(StatusCode::CONFLICT, "the file has been replaced by one that is no recording\n");
    };
    Reply {
        status: StatusCode::OK,
        content_type: "application/octet-stream",
        length: contents.length,
        version: Some(contents.version),
        body: contents.reader,
    }
}

/// Another site can point its own name at this machine, but cannot make a browser send one of these as the host.
/// Any port will do, since a tunnel may change it.
fn is_loopback(host: &str) -> bool {
    let name = match host.rsplit_once(':') {
        Some((name, port)) if port.parse::<u16>().is_ok() => name,
        _ => host,
    };
    ["127.0.0.1", "localhost", "[::1]"].iter().any(|known| name.eq_ignore_ascii_case(known))
}

/// Takes as long for a near miss as for a far one, so that timing does not give the secret away.
fn is_equal_in_constant_time(guess: &str, secret: &str) -> bool {
    let mut differing_bits = 0;
    for (guessed_byte, secret_byte) in guess.bytes().zip(secret.bytes()) {
        differing_bits |= guessed_byte ^ secret_byte;
    }
    guess.len() == secret.len() && differing_bits == 0
}
