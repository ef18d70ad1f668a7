//! The HTTP side of the server. No client has a thread of its own, and one that is slow to send its request is dropped,
//! so no client can keep the page from loading.

use super::{Reply, Site};
use http_body_util::StreamBody;
use hyper::body::{Bytes, Frame};
use hyper::header::{CONTENT_LENGTH, CONTENT_TYPE, ETAG, HOST};
use hyper::server::conn::http1;
use hyper::{Request, Response};
use hyper_util::rt::{TokioIo, TokioTimer};
use std::io::{self, Read};
use std::time::Duration;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(50);
const BUFFER_BYTES: usize = 256 << 10;
const HEADERS: [(&str, &str); 4] = [
    ("Cache-Control", "no-store"),
    ("Referrer-Policy", "no-referrer"),
    ("X-Content-Type-Options", "nosniff"),
    ("X-Frame-Options", "DENY"),
];

pub(super) fn serve(listener: std::net::TcpListener, site: &'static Site) -> io::Result<()> {
    listener.set_nonblocking(true)?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(accept_connections(listener, site))
}

async fn accept_connections(listener: std::net::TcpListener, site: &'static Site) -> io::Result<()> {
    let listener = tokio::net::TcpListener::from_std(listener)?;
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(REQUEST_TIMEOUT).max_buf_size(BUFFER_BYTES);
    let service = hyper::service::service_fn(move |request| std::future::ready(respond(site, &request)));
    loop {
        match listener.accept().await {
            Ok((stream, _)) => {
                // The result is not awaited: a browser that has gone away is nothing to report.
                tokio::spawn(http.serve_connection(TokioIo::new(stream), service));
            }
            // If no file descriptor is left, one comes free when a slow client is dropped.
            Err(_) => tokio::time::sleep(ACCEPT_RETRY_DELAY).await,
        }
    }
}

fn respond<B>(
    site: &'static Site,
    request: &Request<B>,
) -> hyper::http::Result<Response<impl hyper::body::Body<Data = Bytes, Error = io::Error> + use<B>>> {
    let hosts: Vec<_> = request.headers().get_all(HOST).iter().map(|host| host.to_str().unwrap_or_default()).collect();
    let Reply { status, content_type, length, version, mut body } =
        site.reply(request.method().as_str(), &hosts, request.uri().path());
    let mut response =
        Response::builder().status(status).header(CONTENT_TYPE, content_type).header(CONTENT_LENGTH, length);
    for (name, value) in HEADERS {
        response = response.header(name, value);
    }
    if let Some(version) = version {
        response = response.header(ETAG, format!("\"{version}\""));
    }
    let frames = std::iter::from_fn(move || next_frame(&mut body).transpose());
    response.body(StreamBody::new(futures_util::stream::iter(frames)))
}

/// Returns `None` at the end of the body.
fn next_frame(body: &mut impl Read) -> io::Result<Option<Frame<Bytes>>> {
    let mut bytes = Vec::new();
    body.take(BUFFER_BYTES as u64).read_to_end(&mut bytes)?;
    if bytes.is_empty() {
        return Ok(None);
    }
    Ok(Some(Frame::data(Bytes::from(bytes))))
}
