//! The viewer's server. Recordings are private, so it answers only this machine, and only with the secret.

mod assets;
mod served;
mod single_page;

pub(crate) use served::Served;
pub(crate) use single_page::single_page;

use anyhow::{Result, anyhow};
use assets::Assets;
use std::io::{self, Read};
use std::net::Ipv4Addr;
use std::thread;
use tiny_http::{Header, Method, Request, Response, Server, StatusCode};

pub(crate) struct Viewer {
    server: Server,
    secret: String,
    assets: Assets,
    files: Vec<Served>,
}

struct Reply<'a> {
    status: u16,
    content_type: &'static str,
    length: u64,
    body: Box<dyn Read + 'a>,
}

impl<'a> Reply<'a> {
    fn of(status: u16, content_type: &'static str, body: impl AsRef<[u8]> + 'a) -> Self {
        Self { status, content_type, length: body.as_ref().len() as u64, body: Box::new(io::Cursor::new(body)) }
    }

    fn refusal(status: u16, why: &'static str) -> Self {
        Self::of(status, "text/plain", why)
    }
}

impl Viewer {
    pub(crate) fn bind(port: u16, files: Vec<Served>) -> Result<Self> {
        let server = Server::http((Ipv4Addr::LOCALHOST, port))
            .map_err(|error| anyhow!("port {port} cannot be used: {error}; choose another with --port"))?;
        let mut secret = [0; 16];
        getrandom::fill(&mut secret).map_err(|error| anyhow!("no secret could be made: {error}"))?;
        Ok(Self { server, secret: format!("{:032x}", u128::from_le_bytes(secret)), assets: Assets::unpack()?, files })
    }

    /// The query tells the page that there are files to fetch, so that on a static host it asks for none.
    pub(crate) fn address(&self) -> String {
        format!("http://{}/{}/?served", self.server.server_addr(), self.secret)
    }

    pub(crate) fn serve(&self) {
        thread::scope(|scope| {
            // A thread for each request keeps one slow download from holding up the page.
            for request in self.server.incoming_requests() {
                let _ = thread::Builder::new().spawn_scoped(scope, || self.respond(request));
            }
        });
    }

    fn respond(&self, request: Request) {
        let Reply { status, content_type, length, body } = self.reply(&request);
        let headers = [
            ("Content-Type", content_type),
            ("Cache-Control", "no-store"),
            ("Referrer-Policy", "no-referrer"),
            ("X-Content-Type-Options", "nosniff"),
            ("X-Frame-Options", "DENY"),
        ];
        let headers = headers.map(|(name, value)| Header::from_bytes(name, value).expect("the headers are ASCII"));
        let response = Response::new(StatusCode(status), headers.into(), body, length.try_into().ok(), None);
        // A browser that has gone away is nothing to report.
        let _ = request.respond(response.with_chunked_threshold(usize::MAX));
    }

    fn reply(&self, request: &Request) -> Reply<'_> {
        let mut hosts = request.headers().iter().filter(|header| header.field.equiv("Host"));
        if !matches!((hosts.next(), hosts.next()), (Some(host), None) if is_loopback(host.value.as_str())) {
            return Reply::refusal(403, "Highwater answers only to 127.0.0.1 and localhost.\n");
        }
        if !matches!(request.method(), Method::Get | Method::Head) {
            return Reply::refusal(405, "Highwater serves only GET and HEAD.\n");
        }
        let path = request.url().split('?').next().and_then(|url| url.strip_prefix('/')?.split_once('/'));
        let found = path.filter(|(secret, _)| is_equal(secret, &self.secret)).and_then(|(_, path)| self.find(path));
        found.unwrap_or_else(|| {
            Reply::refusal(404, "Not found. Open the whole address that `highwater view` printed.\n")
        })
    }

    /// No part of a request ever becomes a path on disk: files are found by number, and assets in memory.
    fn find(&self, path: &str) -> Option<Reply<'_>> {
        if path == "files" {
            let names: Vec<&str> = self.files.iter().map(Served::name).collect();
            return Some(Reply::of(200, "application/json", serde_json::to_vec(&names).ok()?));
        }
        if let Some(number) = path.strip_prefix("files/") {
            let file = self.files.get(number.parse::<usize>().ok()?)?;
            let (length, body) = file.contents().ok()?;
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
