//! HTTP. No client has a thread, and one that is slow to ask is dropped, so none can keep the page from loading.

use super::{Reply, Site};
use http_body_util::StreamBody;
use hyper::body::{Bytes, Frame};
use hyper::header::{CONTENT_LENGTH, CONTENT_TYPE, HOST};
use hyper::server::conn::http1;
use hyper::{Request, Response};
use hyper_util::rt::{TokioIo, TokioTimer};
use std::io::{self, Read};
use std::time::Duration;

const TIME_TO_ASK: Duration = Duration::from_secs(10);
const BUFFER_BYTES: usize = 256 << 10;
const HEADERS: [(&str, &str); 4] = [
    ("Cache-Control", "no-store"),
    ("Referrer-Policy", "no-referrer"),
    ("X-Content-Type-Options", "nosniff"),
    ("X-Frame-Options", "DENY"),
];

pub(super) fn serve(listener: std::net::TcpListener, site: &'static Site) -> io::Result<()> {
    listener.set_nonblocking(true)?;
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let (listener, mut http) = (tokio::net::TcpListener::from_std(listener)?, http1::Builder::new());
        http.timer(TokioTimer::new()).header_read_timeout(TIME_TO_ASK).max_buf_size(BUFFER_BYTES);
        let service = hyper::service::service_fn(move |request| std::future::ready(respond(site, &request)));
        loop {
            match listener.accept().await {
                // A browser that has gone away is nothing to report.
                Ok((stream, _)) => drop(tokio::spawn(http.serve_connection(TokioIo::new(stream), service))),
                // With no descriptor left, one comes free when a client is dropped.
                Err(_) => tokio::time::sleep(Duration::from_millis(50)).await,
            }
        }
    })
}

fn respond<B>(
    site: &'static Site,
    request: &Request<B>,
) -> hyper::http::Result<Response<impl hyper::body::Body<Data = Bytes, Error = io::Error> + use<B>>> {
    let hosts: Vec<_> = request.headers().get_all(HOST).iter().map(|host| host.to_str().unwrap_or_default()).collect();
    let Reply { status, content_type, length, mut body } =
        site.reply(request.method().as_str(), &hosts, request.uri().path());
    let frames = std::iter::from_fn(move || {
        let mut bytes = Vec::new();
        let read = body.by_ref().take(BUFFER_BYTES as u64).read_to_end(&mut bytes);
        read.map(|count| (count > 0).then(|| Frame::data(Bytes::from(bytes)))).transpose()
    });
    let response = Response::builder().status(status).header(CONTENT_TYPE, content_type).header(CONTENT_LENGTH, length);
    let response = HEADERS.into_iter().fold(response, |response, (name, value)| response.header(name, value));
    response.body(StreamBody::new(futures_util::stream::iter(frames)))
}
