//! Making the client for one role.
//!
//! Each of `object_store`'s builders falls back to the node's metadata address if it finds no credentials. So none is
//! built until it is known to have some, or the spec allows that address.

use std::{sync::Arc, time::Duration};

use kaniward_api::repository::{Azure, EncryptionMode, Gcs, RepositorySpec, Role, S3, WorkloadIdentity};
use object_store::{
    Certificate, ClientOptions, ObjectStore, RetryConfig,
    aws::{AmazonS3Builder, AmazonS3ConfigKey, Checksum},
    azure::{AzureConfigKey, MicrosoftAzureBuilder},
    gcp::GoogleCloudStorageBuilder,
};
use url::{Host, Url};

use crate::{Error, Inputs};

/// Long enough for four parts at once over a line of 1 Mbit/s.
const REQUEST_TIMEOUT: Duration = Duration::from_mins(5);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// What a role has to prove itself with.
#[derive(Clone, Copy)]
enum Proof<'a> {
    /// The name of a Secret.
    Secret(&'a str),
    Workload(&'a WorkloadIdentity),
}

pub fn connect(spec: &RepositorySpec, inputs: &Inputs, role: Role) -> Result<Arc<dyn ObjectStore>, Error> {
    kaniward_certs::tls::install_provider();
    let proof = spec.credentials_secret(role).map(Proof::Secret).or(spec.workload_identity(role).map(Proof::Workload));
    let proof = proof.ok_or_else(|| Error::Settings("it has no credentials".to_owned()))?;
    let options = client_options(spec, inputs)?;
    // The Job is tried again as a whole, and its status should not take minutes to name a store that is down.
    let retry = RetryConfig { max_retries: 4, ..RetryConfig::default() };
    Ok(match (&spec.s3, &spec.gcs, &spec.azure) {
        (Some(s3), ..) => {
            let builder = s3_location(s3_credentials(proof, inputs, role)?, s3)?;
            let options = options.with_allow_http(s3.insecure == Some(true));
            Arc::new(
                s3_encryption(builder, spec)?
                    .with_client_options(options)
                    .with_retry(retry)
                    .build()
                    .map_err(unusable)?,
            )
        }
        (_, Some(bucket), _) => {
            let built = gcs(bucket, proof, inputs)?.with_client_options(options).with_retry(retry).build();
            // The parser's message could quote the whole key.
            Arc::new(built.map_err(|_| unusable("its credentials are not the JSON key of a service account"))?)
        }
        (.., Some(container)) => Arc::new(
            azure(container, proof, inputs)?
                .with_client_options(options)
                .with_retry(retry)
                .build()
                .map_err(unusable)?,
        ),
        _ => return Err(Error::Settings("the repository names no store".to_owned())),
    })
}

#[expect(clippy::needless_pass_by_value, reason = "it is for `map_err`")]
fn unusable(error: impl ToString) -> Error {
    Error::Settings(error.to_string())
}

fn no_identity(remedy: &str) -> Error {
    Error::Settings(format!("the platform has given the pod no identity. {remedy}, or set useMetadataServer"))
}

/// Our image has no CA files of its own.
fn client_options(spec: &RepositorySpec, inputs: &Inputs) -> Result<ClientOptions, Error> {
    let public = webpki_root_certs::TLS_SERVER_ROOT_CERTS.iter().map(|root| Certificate::from_der(root));
    let mut roots = public.collect::<Result<Vec<_>, _>>().map_err(unusable)?;
    if let Some(source) = spec.ca_bundle() {
        let own = inputs.ca_bundle.as_ref().and_then(|pem| Certificate::from_pem_bundle(pem.as_bytes()).ok());
        let missing =
            format!("ConfigMap {} does not exist, or has no PEM certificate under {}", source.name, source.key);
        roots.extend(own.filter(|own| !own.is_empty()).ok_or(Error::Settings(missing))?);
    }
    let options = ClientOptions::new()
        .with_no_system_certificates(true)
        .with_timeout(REQUEST_TIMEOUT)
        .with_connect_timeout(CONNECT_TIMEOUT);
    Ok(roots.into_iter().fold(options, ClientOptions::with_root_certificate))
}

fn s3_credentials(proof: Proof<'_>, inputs: &Inputs, role: Role) -> Result<AmazonS3Builder, Error> {
    use AmazonS3ConfigKey::{
        AccessKeyId, ContainerAuthorizationTokenFile, ContainerCredentialsFullUri, RoleArn, WebIdentityTokenFile,
    };
    let identity = match proof {
        Proof::Secret(name) => {
            let builder = AmazonS3Builder::new()
                .with_access_key_id(inputs.required(name, "AWS_ACCESS_KEY_ID")?)
                .with_secret_access_key(inputs.required(name, "AWS_SECRET_ACCESS_KEY")?);
            return Ok(inputs
                .optional(name, "AWS_SESSION_TOKEN")
                .into_iter()
                .fold(builder, AmazonS3Builder::with_token));
        }
        Proof::Workload(identity) => identity,
    };
    let mut builder = AmazonS3Builder::from_env();
    if let Some(tokens) = inputs.tokens.as_ref().filter(|_| identity.audience.is_some()) {
        builder = builder.with_config(WebIdentityTokenFile, tokens.join(role.to_string()).to_string_lossy());
    }
    if let Some(arn) = &identity.role_arn {
        builder = builder.with_config(RoleArn, arn);
    }
    let has = |key| builder.get_config_value(&key).is_some();
    let has_identity = has(AccessKeyId)
        || (has(WebIdentityTokenFile) && has(RoleArn))
        || (has(ContainerCredentialsFullUri) && has(ContainerAuthorizationTokenFile));
    if has_identity || identity.use_metadata_server == Some(true) {
        Ok(builder)
    } else {
        Err(no_identity("Bind the ServiceAccount to a role, give both audience and roleArn"))
    }
}

fn s3_location(builder: AmazonS3Builder, s3: &S3) -> Result<AmazonS3Builder, Error> {
    let endpoint = s3.endpoint.as_deref().map(Url::parse).transpose().map_err(unusable)?;
    let is_address = endpoint.as_ref().is_some_and(|url| !matches!(url.host(), Some(Host::Domain(_))));
    let is_virtual_hosted = s3.force_path_style != Some(true) && !is_address;
    // Object Lock refuses a put without a checksum. A single delete says why it was refused, and every store has it.
    let builder = builder
        .with_bucket_name(&s3.bucket)
        .with_region(s3.region.as_deref().unwrap_or("us-east-1"))
        .with_virtual_hosted_style_request(is_virtual_hosted)
        .with_checksum_algorithm(Checksum::SHA256)
        .with_disable_bulk_delete(true);
    let Some(mut endpoint) = endpoint else {
        return Ok(builder);
    };
    if is_virtual_hosted {
        let host = format!("{}.{}", s3.bucket, endpoint.host_str().unwrap_or_default());
        endpoint.set_host(Some(&host)).map_err(unusable)?;
    }
    Ok(builder.with_config(AmazonS3ConfigKey::S3Endpoint, endpoint.as_str().trim_end_matches('/')))
}

fn s3_encryption(builder: AmazonS3Builder, spec: &RepositorySpec) -> Result<AmazonS3Builder, Error> {
    Ok(match spec.encryption.as_ref().map(|encryption| (encryption.mode, &encryption.key_id)) {
        Some((EncryptionMode::ProviderManaged, _)) => {
            builder.with_config("aws_server_side_encryption".parse().map_err(unusable)?, "AES256")
        }
        Some((EncryptionMode::ProviderKms, Some(key))) => builder.with_sse_kms_encryption(key),
        _ => builder,
    })
}

fn gcs(gcs: &Gcs, proof: Proof<'_>, inputs: &Inputs) -> Result<GoogleCloudStorageBuilder, Error> {
    let builder = GoogleCloudStorageBuilder::new().with_bucket_name(&gcs.bucket).with_disable_bulk_delete(true);
    match proof {
        Proof::Secret(name) => {
            Ok(builder.with_service_account_key(inputs.required(name, "GOOGLE_SERVICE_ACCOUNT_KEY")?))
        }
        Proof::Workload(identity) if identity.use_metadata_server == Some(true) => Ok(builder),
        Proof::Workload(_) => Err(no_identity("Use a Secret")),
    }
}

fn azure(azure: &Azure, proof: Proof<'_>, inputs: &Inputs) -> Result<MicrosoftAzureBuilder, Error> {
    let builder = match proof {
        Proof::Secret(name) => match inputs.optional(name, "AZURE_STORAGE_SAS_TOKEN") {
            Some(token) => MicrosoftAzureBuilder::new().with_config(AzureConfigKey::SasKey, token),
            None => MicrosoftAzureBuilder::new().with_access_key(inputs.required(name, "AZURE_STORAGE_ACCOUNT_KEY")?),
        },
        Proof::Workload(identity) => {
            let builder = MicrosoftAzureBuilder::from_env();
            if builder.get_config_value(&AzureConfigKey::FederatedTokenFile).is_some() {
                builder.with_credential_type("workload_identity")
            } else if identity.use_metadata_server == Some(true) {
                builder
            } else {
                return Err(no_identity("Give the ServiceAccount a client id"));
            }
        }
    };
    let builder = builder.with_account(&azure.account).with_container_name(&azure.container);
    Ok(azure.endpoint.clone().into_iter().fold(builder, MicrosoftAzureBuilder::with_endpoint))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// Building a client sends nothing.
    fn refusal(store: &Value, credentials: &Value) -> Option<String> {
        let mut spec = store.clone();
        spec["authentication"] = json!({"writer": credentials, "reader": credentials});
        let secrets =
            json!({"half": {"AWS_ACCESS_KEY_ID": "id"}, "quoted": {"GOOGLE_SERVICE_ACCOUNT_KEY": r#""private""#}});
        let inputs = Inputs {
            secrets: serde_json::from_value(secrets).unwrap(),
            tokens: Some("/tokens".into()),
            ..Inputs::default()
        };
        connect(&serde_json::from_value(spec).unwrap(), &inputs, Role::Writer).err().map(|error| error.to_string())
    }

    #[test]
    fn no_client_is_made_that_would_ask_the_metadata_address_unbidden() {
        let s3 = json!({"s3": {"bucket": "b"}});
        let stores =
            [s3.clone(), json!({"gcs": {"bucket": "b"}}), json!({"azure": {"account": "a", "container": "b"}})];
        for store in &stores {
            let unbound = refusal(store, &json!({"workloadIdentity": {}})).unwrap();
            assert!(unbound.starts_with("the platform has given the pod no identity"), "{unbound}");
            let incomplete = refusal(store, &json!({"secretRef": {"name": "half"}})).unwrap();
            assert!(incomplete.starts_with("Secret half does not exist, or has no text under"), "{incomplete}");
        }
        assert_eq!(refusal(&s3, &json!({"workloadIdentity": {"audience": "sts", "roleArn": "role"}})), None);
    }

    #[test]
    fn a_key_that_does_not_parse_is_not_repeated() {
        let error = refusal(&json!({"gcs": {"bucket": "b"}}), &json!({"secretRef": {"name": "quoted"}})).unwrap();
        assert_eq!(error, "its credentials are not the JSON key of a service account");
    }

    #[test]
    fn the_bucket_goes_into_the_host_unless_that_is_an_address_or_the_path_is_asked_for() {
        for (endpoint, force_path_style, expected) in [
            ("https://s3.example.com/", None, "https://b.s3.example.com"),
            ("http://s3.example.com:3900", Some(true), "http://s3.example.com:3900"),
            ("http://[::1]:9000", None, "http://[::1]:9000"),
        ] {
            let s3 = S3 { bucket: "b".into(), endpoint: Some(endpoint.into()), force_path_style, ..S3::default() };
            let builder = s3_location(AmazonS3Builder::new(), &s3).unwrap();
            assert_eq!(builder.get_config_value(&AmazonS3ConfigKey::S3Endpoint).unwrap(), expected);
        }
    }
}
