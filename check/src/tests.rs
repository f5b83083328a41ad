//! Whole checks of small inputs. That the API server agrees is tested with the control plane.

use serde_json::{Value, json};

use super::*;

const KANIDM: &str = include_str!("../../tests/samples/kanidm.yaml");
const GROUP: &str =
    "apiVersion: kaniop.rs/v1beta1\nkind: KanidmGroup\nmetadata: {name: team}\nspec:\n  kanidmRef: {name: idm}\n";
const PEER: &str = "  externalReplicationNodes:\n    - {name: a, hostname: a.example.com, port: 8444, certificate: {name: peer, key: cert}}\n";

fn report(files: &[(&str, &[u8])]) -> Result<Report, Error> {
    let inputs: Vec<_> = files.iter().map(|(name, bytes)| Input::new(name, bytes)).collect();
    tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(check(&inputs, "default", None))
}

/// Each finding as its line, severity, rule and field.
fn brief(report: &Report) -> Vec<String> {
    let line = |found: &Value| format!("{} {} {} {}", found["line"], found["severity"], found["rule"], found["field"]);
    report.to_json()["findings"].as_array().unwrap().iter().map(|found| line(found).replace('"', "")).collect()
}

fn found(text: impl AsRef<[u8]>) -> Vec<String> {
    brief(&report(&[("a.yaml", text.as_ref())]).unwrap())
}

fn first(text: impl AsRef<[u8]>, part: &str) -> String {
    report(&[("a.yaml", text.as_ref())]).unwrap().to_json()["findings"][0][part].as_str().unwrap().to_owned()
}

#[test]
fn a_misspelled_field_is_shown_with_a_suggestion() {
    let text = report(&[("idm.yaml", KANIDM.replace("  storage:\n", "  imagee: a\n  storage:\n").as_bytes())])
        .unwrap()
        .to_text(false);
    let expected = "\
error[field-unknown]: spec.imagee: there is no such field
  --> idm.yaml:11:3
   |
11 |   imagee: a
   |   ^^^^^^ Kanidm default/idm
   |
   = help: Write image, if that is what you meant

Checked 1 object in 1 file: 1 error, 0 warnings
";
    assert_eq!(text, expected);
    assert_eq!(first(format!("{GROUP}members: []\n---\n{KANIDM}"), "remedy"), "Move it below spec");
}

#[test]
fn the_schema_and_the_rules_name_line_and_field() {
    for (from, to, expected) in [
        ("replicas: 1", "replicas: \"1\"", "10 error decode-failed spec.replicaGroups[0].replicas"),
        ("replicas: 1", "replicas: -1", "10 error value-invalid spec.replicaGroups[0].replicas"),
        ("      replicas: 1\n", "", "9 error decode-failed spec.replicaGroups[0].replicas"),
        ("replicas: 1", "replicas: 1\n      role: boss", "11 error decode-failed spec.replicaGroups[0].role"),
        ("replicas: 1", "replicas: 1\n      replicas: 2", "11 error field-duplicate spec.replicaGroups[0].replicas"),
        ("name: main", "name: no", "9 error decode-failed spec.replicaGroups[0].name"),
        ("name: idm", "name: IDM", "5 error name-invalid metadata.name"),
        ("name: idm", "name: idm\n  labels: {a.b/c: 1}", "6 error decode-failed metadata.labels[a.b/c]"),
        ("idm.example.com", "IDM.example.com", "7 error domain-invalid spec.domain"),
        ("kind: Kanidm", "kind: kanidm", "3 error kind-unknown kind"),
        ("apiVersion: kaniop.rs/v1beta1\nkind", "apiversion: kaniop.rs/v1beta1\nKind", "2 error kind-unknown kind"),
        ("1Gi\n", "1Gi\napiVersion: v1\nkind: Secret\n", "19 error kind-unknown kind"),
        ("1Gi\n", "1Gi\nitems: []\n", "18 error field-unknown items"),
        ("kaniop.rs/", "kaniop.io/", "2 error kind-unknown apiVersion"),
        ("v1beta1", "v1", "2 error kind-unknown apiVersion"),
    ] {
        assert_eq!(found(KANIDM.replace(from, to)), [expected], "{to}");
    }
}

#[test]
fn every_way_of_saving_a_file_gives_the_same_finding() {
    let text =
        format!("---\n# nothing\n---\n{}...\n---\nkind: ConfigMap\n---\n- 1\n", KANIDM.replace("idm.example.com", "É"));
    let wide = |order: fn(u16) -> [u8; 2]| {
        format!("\u{feff}{text}").replace('\n', "\r\n").encode_utf16().flat_map(order).collect()
    };
    let forms: [Vec<u8>; 6] = [
        text.clone().into(),
        text.replace('\n', "\r\n").into(),
        text.replace('\n', "\r").into(),
        format!("\u{feff}{text}").into(),
        wide(u16::to_le_bytes),
        wide(u16::to_be_bytes),
    ];
    for form in forms {
        assert_eq!(found(form), ["10 error domain-invalid spec.domain"]);
    }
}

#[test]
fn json_lists_and_streams_are_unpacked() {
    let group =
        json!({"apiVersion": "kaniop.rs/v1beta1", "kind": "KanidmGroup", "metadata": {"name": "a"}, "spec": {}});
    let missing = |line| format!("{line} error decode-failed spec.kanidmRef");
    assert_eq!(found(format!("{group}\n\n{group}{group}\n")), [missing(1), missing(3), missing(3)]);
    assert_eq!(found(json!({"kind": "List", "items": [{"kind": "List", "items": [group]}]}).to_string()), [missing(1)]);
    assert_eq!(
        found(
            format!("{group:#}").replace("  ", "\t").replace("\"a\"", r#""a", "annotations": {"a": "\ud83d\ude00\/"}"#)
        ),
        [missing(7)]
    );
}

#[test]
fn scalars_anchors_and_merges_are_read_as_kubectl_reads_them() {
    let text = "a: &a {x: 1, z: 1}\nb: {<<: [*a, {x: 3, w: 3}], z: 2}\nc: [no, 'no', !!str 1, 010, 09, 0x1f, 1_0, 2.0, 1.5, ~, 1Gi, 1.10.5, +, 2026-01-01]";
    let value = yaml::parse(text).unwrap()[0].to_json();
    assert_eq!(value["b"], json!({"x": 1, "z": 2, "w": 3}));
    assert_eq!(value["c"], json!([false, "no", "1", 8, 9, 31, 10, 2, 1.5, null, "1Gi", "1.10.5", "+", "2026-01-01"]));
}

#[test]
fn input_past_a_limit_or_that_is_no_text_is_refused_with_the_cause() {
    let laughs = (1..30).map(|level| format!("a{level}: &a{level} [*a{0}, *a{0}, *a{0}]\n", level - 1));
    let chain = (1..100).map(|level| format!("a{level}: &a{level} [*a{}]\n", level - 1));
    for (text, cause) in [
        (format!("a0: &a0 x\n{}", laughs.collect::<String>()).into_bytes(), "its aliases expand to over 16 MiB"),
        (format!("a0: &a0 x\n{}", chain.collect::<String>()).into(), "it is nested more than 64 deep"),
        ("- ".repeat(100_000).into(), "it is nested more than 64 deep"),
        (vec![b' '; (32 << 20) + 1], "it is larger than 32 MiB"),
        (b"a: caf\xe9".into(), "it is not UTF-8 text"),
        (b"a\0:\0".into(), "it is not UTF-8 text"),
        (b"a: &a [*a]".into(), "this alias is inside its own anchor"),
        (b"a: {{ b }}".into(), "this key is a list or a map"),
    ] {
        assert_eq!(first(text, "problem"), cause);
    }
    assert!(matches!(report(&[("a.yaml", b"# helm failed\n")]), Err(Error::Empty(_))));
}

#[test]
fn a_syntax_error_does_not_show_a_secret() {
    let report = report(&[("a.yaml", b"kind: 'Secret' # for Kanidm\ndata:\n  a: hunter2: b\n")]).unwrap();
    assert_eq!(brief(&report), ["3 error file-unreadable "]);
    assert!(!format!("{}{}{}", report.to_text(false), report.to_json(), report.to_sarif()).contains("hunter2"));
}

#[test]
fn a_secret_counts_if_the_input_has_or_promises_it() {
    let with = |other: &str| found(format!("{KANIDM}{PEER}---\n{other}"));
    let finding =
        |severity| [format!("19 {severity} replication-secret-missing spec.externalReplicationNodes[0].certificate")];
    assert_eq!(with(""), finding("warning"));
    assert_eq!(
        with("{apiVersion: v1, kind: Secret, metadata: {name: peer}, stringData: {cert: junk}}"),
        finding("error")
    );
    assert_eq!(
        with("{apiVersion: v1, kind: Secret, metadata: {name: peer}, data: {cert: no base64}}"),
        finding("error")
    );
    assert_eq!(
        with("{apiVersion: bitnami.com/v1alpha1, kind: SealedSecret, metadata: {name: peer, namespace: b}}"),
        finding("warning")
    );
    for promise in [
        "{apiVersion: v1, kind: Secret, metadata: {name: peer}, stringData: {cert: 'ENC[a]'}, sops: {}}",
        "{apiVersion: bitnami.com/v1alpha1, kind: SealedSecret, metadata: {name: peer}}",
        "{apiVersion: external-secrets.io/v1, kind: ExternalSecret, metadata: {name: peer}}",
        "{apiVersion: external-secrets.io/v1, kind: ExternalSecret, metadata: {name: a}, spec: {target: {name: peer}}}",
        "{apiVersion: cert-manager.io/v1, kind: Certificate, metadata: {name: a}, spec: {secretName: peer}}",
    ] {
        assert_eq!(with(promise), [""; 0], "{promise}");
    }
}

#[test]
fn identities_are_judged_against_each_other_and_their_kanidm() {
    let duplicate = GROUP.replace("team", "other") + "  kanidmName: Team\n";
    assert_eq!(found(format!("{GROUP}---\n{duplicate}---\n{KANIDM}")), ["12 error entry-name-taken spec.kanidmName"]);
    assert_eq!(
        found(format!("{GROUP}---\n{GROUP}")),
        ["5 warning kanidm-missing spec.kanidmRef", "9 error object-duplicate metadata.name"]
    );

    let tenant = GROUP.replace("team}", "team, namespace: b}").replace("idm}", "idm, namespace: default}");
    let selective = format!("{tenant}---\n{KANIDM}  groupNamespaceSelector: {{matchLabels: {{a: b}}}}\n---\n");
    let namespace =
        |label| format!("{{apiVersion: v1, kind: Namespace, metadata: {{name: b, labels: {{a: {label}}}}}}}");
    let finding = |severity| [format!("5 {severity} namespace-not-selected spec.kanidmRef")];
    assert_eq!(found(format!("{tenant}---\n{KANIDM}")), finding("error"));
    assert_eq!(found(&selective), finding("warning"));
    assert_eq!(found(selective.replace("groupNamespace", "personNamespace")), finding("error"));
    assert_eq!(found(selective.replace("{a: b}", "{kubernetes.io/metadata.name: c}")), finding("error"));
    assert_eq!(found(selective.clone() + &namespace("c")), finding("error"));
    assert_eq!(found(selective + &namespace("b")), [""; 0]);
}

#[test]
fn replace_and_force_are_errors_where_they_reach_something_of_ours() {
    let argo = "apiVersion: argoproj.io/v1alpha1\nkind: Application\nspec:\n  source: {path: PATH}\n  syncPolicy: {syncOptions: [Replace=true]}";
    let flux = "apiVersion: kustomize.toolkit.fluxcd.io/v1\nkind: Kustomization\nspec:\n  path: ./PATH\n  force: true";
    for (tool, field) in [(argo, "spec.syncPolicy.syncOptions[0]"), (flux, "spec.force")] {
        for (path, severity) in
            [("apps/login", "error"), ("", "warning"), ("charts/kaniward", "error"), ("apps/wiki", "warning")]
        {
            let files = [
                ("app.yaml", &*tool.replace("PATH", if path.is_empty() { "." } else { path })),
                ("repo/apps/login/a.yaml", KANIDM),
            ]
            .map(|(name, text)| (name, text.to_owned()));
            let report = report(&files.each_ref().map(|(name, text)| (*name, text.as_bytes()))).unwrap();
            assert_eq!(brief(&report), [format!("5 {severity} replace-force-prohibited {field}")], "{path}");
        }
    }
}

#[test]
fn sarif_has_the_place_and_the_rule() {
    let sarif = report(&[("a b.yaml", KANIDM.replace("idm.example.com", "A").as_bytes())]).unwrap().to_sarif();
    let run = &sarif["runs"][0];
    let region = json!({"startLine": 7, "startColumn": 3, "snippet": {"text": "  domain: A"}});
    assert_eq!(run["results"][0]["ruleId"], run["tool"]["driver"]["rules"][0]["id"]);
    assert_eq!(
        run["results"][0]["locations"][0]["physicalLocation"],
        json!({"artifactLocation": {"uri": "a%20b.yaml"}, "region": region})
    );
}

#[test]
fn no_damage_to_a_manifest_makes_it_panic() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut findings = 0;
    for _ in 0..2000 {
        let mut text: Vec<char> = format!("{GROUP}---\n{KANIDM}{PEER}").chars().collect();
        for _ in 0..random.usize(1..4) {
            let place = random.usize(..text.len());
            text[place] = random.choice("\n \t:-[]{}&*!|>'\"#,?é💥0".chars().collect::<Vec<_>>()).unwrap();
        }
        let report = report(&[("a.yaml", String::from_iter(text).as_bytes())]).unwrap();
        findings += report.to_text(true).matches("a.yaml").count();
    }
    assert!(findings > 2000);
}

#[test]
fn two_restores_of_one_kanidm_in_one_change_are_one_too_many() {
    let restore = |name: &str, target: &str| {
        let spec = json!({"targetRef": {"name": target, "uid": "1"}, "source": {"local": {"fileName": "a.json.gz"}}});
        json!({"apiVersion": "kaniop.rs/v1beta1", "kind": "KanidmRestore", "metadata": {"name": name}, "spec": spec})
    };
    let errors = |second_target: &str| {
        let findings = found(format!("{}\n---\n{}\n", restore("first", "idm"), restore("second", second_target)));
        findings.into_iter().filter(|finding| finding.contains(" error ")).collect::<Vec<_>>()
    };
    assert_eq!(errors("idm"), ["3 error restore-in-progress spec.targetRef"]);
    assert_eq!(errors("other"), [""; 0]);
}

fn found_with(text: &str, variables: &[&str]) -> Vec<String> {
    let variables: Variables = variables.iter().map(|text| parse_variable(text).unwrap()).collect();
    let mut input = Input::new("a.yaml", text.as_bytes());
    input.variables = variables.into();
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    brief(&runtime.block_on(check(&[input], "default", None)).unwrap())
}

#[test]
fn fluxs_variables_are_filled_in_or_named_as_the_cause() {
    let text =
        KANIDM.replace("domain: idm.example.com", "domain: idm.${DOMAIN}").replace("replicas: 1", "replicas: ${COUNT}");
    let [domain, count] =
        ["7 error variable-unfilled spec.domain", "10 error variable-unfilled spec.replicaGroups[0].replicas"];
    assert_eq!(found_with(&text, &[]), [domain, count]);
    assert_eq!(first(&text, "remedy"), "Give it one with --var DOMAIN=VALUE");
    assert_eq!(found_with(&text, &["COUNT=1"]), [domain]);
    assert_eq!(found_with(&text, &["COUNT=1", "DOMAIN=example.com"]), [""; 0]);
    assert_eq!(found_with(&text, &["COUNT=1", "DOMAIN=a b"]), ["7 error domain-invalid spec.domain"]);

    let list = format!("{KANIDM}---\n{GROUP}  members: ${{TEAM}}\n");
    assert_eq!(found_with(&list, &["TEAM=[ada, bob]"]), [""; 0]);
    // A shell's variable in a text that is valid as it stands must go on passing.
    let shell = format!("{KANIDM}  env: [{{name: A, value: \"${{HOME}}\"}}]\n");
    assert!(matches!(&found(&shell)[..], [only] if only.ends_with("warning variable-unfilled spec.env[0].value")));
    let opted_out =
        shell.replace("metadata:\n", "metadata:\n  labels: {kustomize.toolkit.fluxcd.io/substitute: disabled}\n");
    assert_eq!(found_with(&opted_out, &["A=b"]), [""; 0]);
}

#[test]
fn a_helm_template_gets_one_message() {
    for domain in ["{{ .Values.domain }}", "\"{{ .Values.domain }}\"", "idm.{{ include \"a\" . }}"] {
        let text = KANIDM.replace("domain: idm.example.com", &format!("domain: {domain}"));
        assert_eq!(found(&text), ["7 error file-unreadable "], "{domain}");
        assert_eq!(first(&text, "problem"), "this is a Helm template, which has not been rendered");
    }
    assert_eq!(found(format!("{{{{- if .Values.on }}}}\n{KANIDM}{{{{- end }}}}\n")), ["1 error file-unreadable "]);
    let vault = KANIDM.replace("metadata:\n", "metadata:\n  annotations: {a: '{{ with secret \"a\" }}{{ end }}'}\n");
    assert_eq!(found(vault), [""; 0]);
    assert_eq!(found(format!("# Was {{{{ .Values.domain }}}}\n{KANIDM}")), [""; 0]);
}

#[test]
fn an_address_or_an_id_is_allowed_once_in_a_kanidm() {
    let group = |name: &str, more: &str| format!("---\n{}  {more}\n", GROUP.replace("team", name));
    for (first, second, field) in [
        ("mail: [a@example.com]", "mail: [b@example.com, a@example.com]", Some("spec.mail[1]")),
        (
            "posixAttributes: {gidnumber: 2000}",
            "posixAttributes: {gidnumber: 2000}",
            Some("spec.posixAttributes.gidnumber"),
        ),
        ("posixAttributes: {}", "posixAttributes: {}", None),
    ] {
        let found = found(format!("{KANIDM}{}{}", group("one", first), group("two", second)));
        let found: Vec<_> = found.iter().map(|line| line.split_once(' ').unwrap().1).collect();
        assert_eq!(found, Vec::from_iter(field.map(|field| format!("error value-taken {field}"))));
    }
}
