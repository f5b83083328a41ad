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
    /// Absent in a client that keeps none.
    cookies: Option<BTreeMap<String, String>>,
}

struct Page {
    headers: HeaderMap,
    body: String,
}

/// A person's authenticator app.
pub struct Totp(hmac::Key);

impl Totp {
    fn code(&self) -> u32 {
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
        let tls = pinned_client(&[Certificate::from_text(certificate.as_bytes()).unwrap()]).unwrap();
        let http = reqwest::Client::builder()
            .no_proxy()
            .resolve(HOST, proxy)
            .redirect(Policy::none())
            .pool_max_idle_per_host(0)
            .timeout(timeout)
            .tls_backend_preconfigured(tls);
        Self { http: http.build().unwrap(), cookies: Some(BTreeMap::new()) }
    }

    pub fn without_cookies(self) -> Self {
        Self { cookies: None, ..self }
    }

    fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.http.request(method, format!("https://{HOST}{path}"))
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
        let token = link.trim().strip_prefix(&format!("https://{HOST}/ui/reset?token=")).context("not a reset link")?;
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

    /// Logs in to the example's wiki through Kanidm's pages, and returns what the wiki learns of the person.
    pub fn log_in_to_wiki(&mut self, account: &str, totp: &Totp, client_secret: &str) -> Result<Value> {
        let back = "https://wiki.example.com/oauth2/callback";
        let mut query = Serializer::new(String::new());
        query.extend_pairs([("client_id", "wiki"), ("response_type", "code"), ("state", "s"), ("redirect_uri", back)]);
        query.extend_pairs([
            ("scope", "openid email"),
            ("code_challenge", CHALLENGE),
            ("code_challenge_method", "S256"),
        ]);
        self.get(&format!("/ui/oauth2?{}", query.finish()))?;
        self.send(self.form("/ui/login/begin", &[("username", account)]))?;
        self.send(self.form("/ui/login/totp", &[("totp", &totp.code().to_string())]))?;
        self.send(self.form("/ui/login/pw", &[("password", PASSWORD)]))?;
        let mut page = self.send(self.request(Method::GET, "/ui/oauth2/resume"))?;
        // Consent is asked for only once.
        if let Some((_, rest)) = page.body.split_once(r#"name="consent_token" value=""#) {
            let token = rest.split('"').next().unwrap_or_default();
            page = self.send(self.form("/ui/oauth2/consent", &[("consent_token", token)]))?;
        }
        let location: Url = page.headers.get("location").context("no way back to the wiki")?.to_str()?.parse()?;
        let (_, code) = location.query_pairs().find(|(key, _)| key == "code").context("no code")?;

        // The wiki's own calls have no cookie.
        let mut wiki = Self { http: self.http.clone(), cookies: None };
        let fields = [
            ("grant_type", "authorization_code"),
            ("code", &code),
            ("redirect_uri", back),
            ("code_verifier", VERIFIER),
        ];
        let tokens: Value = serde_json::from_str(
            &wiki.send(wiki.form("/oauth2/token", &fields).basic_auth("wiki", Some(client_secret)))?.body,
        )?;
        let token = tokens["access_token"].as_str().context("no access token")?;
        Ok(serde_json::from_str(
            &wiki.send(wiki.request(Method::GET, "/oauth2/openid/wiki/userinfo").bearer_auth(token))?.body,
        )?)
    }
}
