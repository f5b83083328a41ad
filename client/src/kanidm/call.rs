//! A call as a value: the request to send, and how to read its answer.

use std::{fmt, time::Duration};

use reqwest::Method;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::{Error, image::Image};

/// A call that changes nothing, and gives a `T`.
#[must_use]
pub struct Query<T>(pub(super) Request, pub(super) Decode<T>);

/// A call that changes something, and gives a `T`. Some of Kanidm's GETs do.
#[must_use]
pub struct Command<T>(pub(super) Request, pub(super) Decode<T>);

/// Turns an answer into a value. It is given the errors too, since some of them only mean "there is none".
pub(super) type Decode<T> = fn(Result<Reply, Error>) -> Result<T, Error>;

/// It has no `Debug`, since a body may hold a password.
pub(super) struct Request {
    pub method: Method,
    pub path: String,
    pub body: Body,
    /// How long to wait, if not the server's usual time.
    pub timeout: Option<Duration>,
}

pub(super) enum Body {
    Empty,
    Json(Value),
    Image(Image),
}

/// A successful answer.
pub(super) struct Reply {
    pub body: Vec<u8>,
    /// The server's version of Kanidm.
    pub version: Option<String>,
}

impl Request {
    pub fn new(method: Method, path: impl Into<String>, body: Body) -> Self {
        Self { method, path: path.into(), body, timeout: None }
    }

    pub fn get(path: impl Into<String>) -> Self {
        Self::new(Method::GET, path, Body::Empty)
    }

    pub fn post(path: impl Into<String>, body: Value) -> Self {
        Self::new(Method::POST, path, Body::Json(body))
    }

    pub fn put(path: impl Into<String>, body: Value) -> Self {
        Self::new(Method::PUT, path, Body::Json(body))
    }

    pub fn delete(path: impl Into<String>) -> Self {
        Self::new(Method::DELETE, path, Body::Empty)
    }
}

impl Command<()> {
    /// Sends a logo to one of the `_image` routes.
    pub(super) fn upload(path: impl Into<String>, image: &Image) -> Self {
        Self(Request::new(Method::POST, path, Body::Image(image.clone())), |reply| reply.map(drop))
    }
}

/// Its method and path. No path holds a credential.
impl<T> fmt::Display for Command<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.0.method, self.0.path)
    }
}

impl Reply {
    /// The body as a `T`.
    pub fn json<T: DeserializeOwned>(&self) -> Result<T, Error> {
        serde_json::from_slice(&self.body).map_err(|error| unreadable(&error))
    }
}

/// The error for a body that does not decode. It leaves the body out, since that may be a credential.
pub(super) fn unreadable(error: &serde_json::Error) -> Error {
    // A body that is not JSON at all was cut short, or is not Kanidm's, so another try may succeed.
    if error.is_data() { Error::Unexpected("a request") } else { Error::Transport(error.to_string()) }
}

/// The usual [`Decode`]: the body is the JSON of the value.
pub(super) fn json<T: DeserializeOwned>(reply: Result<Reply, Error>) -> Result<T, Error> {
    reply?.json()
}

/// Nothing if the server does not accept the token.
pub(super) fn if_authorized(reply: Result<Reply, Error>) -> Result<Option<Reply>, Error> {
    match reply {
        Err(Error::Status { status: 401, .. }) => Ok(None),
        reply => reply.map(Some),
    }
}
