//! Logos. They need the lab, whose pods can reach a server in this process.

use kaniward_harness::serve_logos;
use reqwest::Method;
use serde_json::json;

use super::{applied, held, open_site};
use crate::operator::{LAB_NODE, LOGO_HOST};

crate::tests![logos_are_uploaded_once_and_put_back];

fn logos_are_uploaded_once_and_put_back() {
    let site = open_site("logos");
    let port = serve_logos(LAB_NODE.parse().unwrap(), &LOGO_HOST).unwrap();
    let image = |path: &str| json!({"image": {"url": format!("https://{LAB_NODE}:{port}/{path}")}});
    site.kubectl.send("apply", &site.oauth2("slow", &image("silent"))).unwrap();
    assert!(
        held(&site.kubectl, &site.oauth2("app", &image("huge")), "ImageDownloadError").ends_with("larger than 256 KiB")
    );
    applied(&site.kubectl, &site.oauth2("app", &image("logo.svg")));
    let first = site.entry("oauth2/app")["image"].take();
    assert_eq!(site.kubectl.get("oauth2/app").unwrap()["status"]["image"]["etag"], "\"1\"");
    site.call(Method::DELETE, "/v1/oauth2/app/_image", None);
    site.await_entry("oauth2/app", "image", &first);
    applied(&site.kubectl, &site.oauth2("app", &image("other.svg")));
    assert_ne!(site.entry("oauth2/app")["image"], first);

    let domain = || site.call_as("admin", Method::GET, "/v1/domain", None)[0]["attrs"].take();
    site.change(&json!({"domainAppearance": {"displayName": "Example", "image": image("logo.svg")["image"]}}));
    site.await_condition("AppearanceApplied", "Applied");
    assert_eq!(json!([domain()["domain_display_name"], domain()["image"]]), json!([["Example"], first]));
    site.change(&json!({"domainAppearance": {"displayName": null, "image": null}}));
    site.await_condition("AppearanceApplied", "Applied");
    assert_eq!(json!([domain()["domain_display_name"], domain()["image"]]), json!([["Example"], null]));
    let uploads =
        site.requests().into_iter().filter(|request| request.starts_with("POST") && request.ends_with("_image"));
    assert_eq!(uploads.count(), 4);
}
