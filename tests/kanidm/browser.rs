//! A person at https://idm.example.com, through a proxy. Every request has a connection of its own.

use std::{collections::BTreeMap, net::SocketAddr, time::Duration};

use anyhow::{Context, Result, ensure};
use kaniward_certs::{Certificate, tls::pinned_client};
use reqwest::{Method, RequestBuilder, header::HeaderMap, redirect::Policy};
use ring::hmac;
use serde_json::{Value, json};
use url::{Url, form_urlencoded::Serializer};

use crate::{client::block_on, identities::credentials::PASSWORD};

const HOST: &str = "idm.example.com";
const SESSION_HEADER: &str = "x-kanidm-auth-session-id";
/// The example of RFC 7636.
const VERIFIER: &str = "dBjftJeZ4CVP-mB92K27uhbUJU1p1r_wW1gFWFOEjXk";
const CHALLENGE: &str = "E9Melhoa2OwvFrEMTJguCHaoeK1t8URWbuGJSstw-cM";

pub struct Browser {
    http: reqwest::Client,
    origin: String,
    /// Absent in a client that keeps none.
    cookies: Option<BTreeMap<String, String>>,
}

struct Page {
    headers: HeaderMap,
    body: String,
}

impl Page {
    fn location(&self) -> Result<Url> {
        Ok(self
            .headers
            .get("location")
            .with_context(|| format!("the page leads nowhere: {}", self.body))?
            .to_str()?
            .parse()?)
    }
}

/// An OAuth2 client, as it knows itself.
pub struct App<'a> {
    pub id: &'a str,
    pub secret: Option<&'a str>,
    pub back: &'a str,
    pub scope: &'a str,
}

impl<'a> App<'a> {
    /// The one in the examples.
    pub fn wiki(secret: &'a str) -> Self {
        Self {
            id: "wiki",
            secret: Some(secret),
            back: "https://wiki.example.com/oauth2/callback",
            scope: "openid email",
        }
    }
}

/// A person's authenticator app.
pub struct Totp(hmac::Key);

impl Totp {
    pub fn code(&self) -> u32 {
        let digest = hmac::sign(&self.0, &(jiff::Timestamp::now().as_second() / 30).to_be_bytes());
        let digest = digest.as_ref();
        let offset = usize::from(digest[digest.len() - 1] & 0xf);
        (u32::from_be_bytes(digest[offset..offset + 4].try_into().unwrap()) & 0x7fff_ffff) % 1_000_000
    }
}

impl Browser {
    /// The proxy must present `certificate`.
    pub fn new(proxy: SocketAddr, certificate: &str) -> Self {
        Self::giving_up_after(Duration::from_secs(20), proxy, certificate)
    }

    /// One whose user reloads a page that takes longer than `timeout`.
    pub fn giving_up_after(timeout: Duration, proxy: SocketAddr, certificate: &str) -> Self {
        Self::build(&format!("https://{HOST}"), timeout, proxy, certificate)
    }

    /// For a Kanidm with another origin, whose host is at `address`.
    pub fn at(origin: &str, address: SocketAddr, certificate: &str) -> Self {
        Self::build(origin, Duration::from_secs(20), address, certificate)
    }

    fn build(origin: &str, timeout: Duration, address: SocketAddr, certificate: &str) -> Self {
        let url: Url = origin.parse().unwrap();
        let tls = pinned_client(&[Certificate::from_text(certificate.as_bytes()).unwrap()]).unwrap();
        let http = reqwest::Client::builder()
            .no_proxy()
            .resolve(url.host_str().unwrap(), address)
            .redirect(Policy::none())
            .pool_max_idle_per_host(0)
            .timeout(timeout)
            .tls_backend_preconfigured(tls);
        Self { http: http.build().unwrap(), origin: origin.to_owned(), cookies: Some(BTreeMap::new()) }
    }

    pub fn without_cookies(self) -> Self {
        Self { cookies: None, ..self }
    }

    /// `path` may also be a whole URL.
    fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let origin = if path.starts_with('/') { &self.origin } else { "" };
        self.http.request(method, format!("{origin}{path}"))
    }

    fn send(&mut self, mut request: RequestBuilder) -> Result<Page> {
        if let Some(cookies) = &self.cookies {
            let pairs: Vec<_> = cookies.iter().map(|(name, value)| format!("{name}={value}")).collect();
            request = request.header("cookie", pairs.join("; "));
        }
        let response = block_on(async { request.send().await })?;
        let status = response.status();
        let headers = response.headers().clone();
        let body = block_on(response.text())?;
        ensure!(status.as_u16() < 400, "HTTP {status}: {body:.300}");
        for cookie in headers.get_all("set-cookie") {
            let (name, value) =
                cookie.to_str()?.split(';').next().and_then(|pair| pair.split_once('=')).context("a cookie")?;
            if let Some(cookies) = &mut self.cookies {
                cookies.insert(name.to_owned(), value.to_owned());
                cookies.retain(|_, value| !value.is_empty());
            }
        }
        Ok(Page { headers, body })
    }

    pub fn get(&mut self, path: &str) -> Result<String> {
        Ok(self.send(self.request(Method::GET, path))?.body)
    }

    fn post(&mut self, path: &str, body: &Value) -> Result<Value> {
        Ok(serde_json::from_str(&self.send(self.request(Method::POST, path).json(body))?.body)?)
    }

    fn form(&self, path: &str, fields: &[(&str, &str)]) -> RequestBuilder {
        let body = Serializer::new(String::new()).extend_pairs(fields).finish();
        self.request(Method::POST, path).header("content-type", "application/x-www-form-urlencoded").body(body)
    }

    /// Sets [`PASSWORD`], and the second factor that Kanidm asks of every person.
    pub fn follow_reset_link(&mut self, link: &str) -> Result<Totp> {
        let token =
            link.trim().strip_prefix(&format!("{}/ui/reset?token=", self.origin)).context("not a reset link")?;
        let session = self.post("/v1/credential/_exchange_intent", &json!(token))?[0].take();
        let mut update = |change: Value| self.post("/v1/credential/_update", &json!([change, session]));
        update(json!({"password": PASSWORD}))?;
        let secret: Vec<u8> =
            serde_json::from_value(update(json!("totpgenerate"))?["mfaregstate"]["TotpCheck"]["secret"].take())?;
        let totp = Totp(hmac::Key::new(hmac::HMAC_SHA256, &secret));
        update(json!({"totpverify": [totp.code(), "phone"]}))?;
        self.post("/v1/credential/_commit", &session)?;
        Ok(totp)
    }

    /// The login of Kanidm's own tools, whose steps are tied together by a header.
    pub fn log_in(&mut self, account: &str, password: &str) -> Result<()> {
        let steps = [
            json!({"init2": {"username": account, "issue": "token", "privileged": false}}),
            json!({"begin": "password"}),
            json!({"cred": {"password": password}}),
        ];
        let mut last = Page { headers: HeaderMap::new(), body: String::new() };
        for step in steps {
            let mut request = self.request(Method::POST, "/v1/auth").json(&json!({"step": step}));
            if let Some(session) = last.headers.get(SESSION_HEADER) {
                request = request.header(SESSION_HEADER, session);
            }
            last = self.send(request)?;
        }
        ensure!(last.body.contains("\"success\""), "the login ended as {}", last.body);
        Ok(())
    }

    /// Takes these steps of a login after its first, and returns the state that it is then in.
    pub fn login_state(&mut self, account: &str, steps: &[Value]) -> Result<Value> {
        let first = json!({"init2": {"username": account, "issue": "token", "privileged": false}});
        let mut state = Value::Null;
        for step in [&first].into_iter().chain(steps) {
            state = self.post("/v1/auth", &json!({"step": step}))?["state"].take();
            if !state["denied"].is_null() {
                break;
            }
        }
        Ok(state)
    }

    /// Where a page sends the browser next.
    pub fn redirect(&mut self, url: &str) -> Result<Url> {
        self.send(self.request(Method::GET, url))?.location()
    }

    /// Follows an application's link to Kanidm, logs in there, and returns the link back.
    pub fn authorize(&mut self, url: &str, account: &str, totp: &Totp) -> Result<Url> {
        self.get(url)?;
        self.send(self.form("/ui/login/begin", &[("username", account)]))?;
        self.send(self.form("/ui/login/totp", &[("totp", &totp.code().to_string())]))?;
        self.send(self.form("/ui/login/pw", &[("password", PASSWORD)]))?;
        let mut page = self.send(self.request(Method::GET, "/ui/oauth2/resume"))?;
        // Consent is asked for only once.
        if let Some((_, rest)) = page.body.split_once(r#"name="consent_token" value=""#) {
            let token = rest.split('"').next().unwrap_or_default();
            page = self.send(self.form("/ui/oauth2/consent", &[("consent_token", token)]))?;
        }
        page.location()
    }

    /// Logs in to an application through Kanidm's pages, and returns the tokens that it gets.
    pub fn tokens(&mut self, app: &App<'_>, account: &str, totp: &Totp) -> Result<Value> {
        let mut query = Serializer::new(String::new());
        query.extend_pairs([
            ("client_id", app.id),
            ("response_type", "code"),
            ("state", "s"),
            ("redirect_uri", app.back),
        ]);
        query.extend_pairs([("scope", app.scope), ("code_challenge", CHALLENGE), ("code_challenge_method", "S256")]);
        let location = self.authorize(&format!("/ui/oauth2?{}", query.finish()), account, totp)?;
        let (_, code) = location.query_pairs().find(|(key, _)| key == "code").context("no code")?;
        let grant = ("grant_type", "authorization_code");
        self.exchange(app, &[grant, ("code", &code), ("redirect_uri", app.back), ("code_verifier", VERIFIER)])
    }

    /// An application's own call for tokens.
    pub fn exchange(&self, app: &App<'_>, fields: &[(&str, &str)]) -> Result<Value> {
        let request = match app.secret {
            Some(secret) => self.form("/oauth2/token", fields).basic_auth(app.id, Some(secret)),
            None => self.form("/oauth2/token", &[fields, &[("client_id", app.id)]].concat()),
        };
        self.as_app(request)
    }

    /// What an application learns of a person with its access token.
    pub fn user_info(&self, app: &App<'_>, tokens: &Value) -> Result<Value> {
        let token = tokens["access_token"].as_str().context("no access token")?;
        self.as_app(self.request(Method::GET, &format!("/oauth2/openid/{}/userinfo", app.id)).bearer_auth(token))
    }

    /// An application's own calls have no cookie.
    fn as_app(&self, request: RequestBuilder) -> Result<Value> {
        let mut app = Self { http: self.http.clone(), origin: self.origin.clone(), cookies: None };
        Ok(serde_json::from_str(&app.send(request)?.body)?)
    }

    /// Logs in to the example's wiki, and returns what that learns of the person.
    pub fn log_in_to_wiki(&mut self, account: &str, totp: &Totp, client_secret: &str) -> Result<Value> {
        let wiki = App::wiki(client_secret);
        let tokens = self.tokens(&wiki, account, totp)?;
        self.user_info(&wiki, &tokens)
    }
}
