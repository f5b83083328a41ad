//! What holds for any review. Each case is a real one with a few values replaced, and its seed replays it.

use fastrand::Rng;

use super::*;

const CASES: u64 = 3000;

fn reviews() -> Vec<Value> {
    let folder = |name: &str| {
        let files = std::fs::read_dir(format!("{}/../tests/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap();
        let mut paths: Vec<_> = files.map(|file| file.unwrap().path()).collect();
        paths.sort();
        paths
    };
    let text = |path| std::fs::read_to_string(path).unwrap();
    let mut all: Vec<Value> =
        folder("reviews").into_iter().map(|path| serde_json::from_str(&text(path)).unwrap()).collect();
    let numbered =
        folder("samples").into_iter().filter(|path| path.file_name().unwrap().as_encoded_bytes()[0].is_ascii_digit());
    let examples = ["backup.yaml", "gitops/argocd-one-application.yaml"]
        .map(|name| format!("{}/../examples/{name}", env!("CARGO_MANIFEST_DIR")).into());
    for object in numbered.chain(examples).flat_map(|path| serde_saphyr::from_multiple::<Value>(&text(path)).unwrap()) {
        for operation in ["CREATE", "UPDATE", "DELETE"] {
            let group = object["apiVersion"].as_str().unwrap().split('/').next();
            let mut case =
                review("create", &json!({"operation": operation, "kind": {"group": group, "kind": object["kind"]}}));
            case["request"]["object"] = if operation == "DELETE" { Value::Null } else { object.clone() };
            case["request"]["oldObject"] = if operation == "CREATE" { Value::Null } else { object.clone() };
            all.push(case);
        }
    }
    all
}

/// Usually of the type that was there, since anything else fails to decode before it meets a rule.
fn odd_value(old: &Value, rng: &mut Rng) -> Value {
    const TEXTS: [&str; 14] =
        ["", " ", ".", "-", "@", "é", "\u{0}", "\n", "{", "/", ":", "1e999", "*/0 * * * *", "is immutable"];
    match old {
        _ if rng.u8(..5) == 0 => {
            rng.choice([Value::Null, json!([]), json!({}), json!([null]), json!(true), json!(0.5), json!("")]).unwrap()
        }
        Value::String(text) => {
            let cut = text.floor_char_boundary(rng.usize(..=text.len()));
            let more = rng.choice(TEXTS).unwrap();
            json!(format!(
                "{}{}{}",
                &text[..cut],
                more.repeat(rng.choice([1, 1, 300]).unwrap()),
                if rng.bool() { &text[cut..] } else { "" }
            ))
        }
        Value::Number(_) => json!(rng.choice([0, -1, 65_536, i32::MAX.into(), i64::MAX, i64::MIN])),
        Value::Array(items) => json!([&items[..], items].concat()),
        _ => Value::Null,
    }
}

fn disturb(value: &mut Value, rng: &mut Rng) {
    let mut children: Vec<_> = match value {
        Value::Object(fields) => {
            fields.iter_mut().filter(|(key, _)| *key != "managedFields").map(|(_, field)| field).collect()
        }
        Value::Array(items) => items.iter_mut().collect(),
        _ => vec![],
    };
    match rng.choice(children.iter_mut()).filter(|_| rng.u8(..12) > 0) {
        Some(child) => disturb(child, rng),
        None => *value = odd_value(value, rng),
    }
}

#[tokio::test]
async fn any_review_gets_a_safe_verdict_and_a_patch_that_applies_once() {
    let reviews = reviews();
    let mut denied = 0;
    for seed in 0..CASES {
        println!("seed {seed}");
        let mut rng = Rng::with_seed(seed);
        let mut case = rng.choice(&reviews).unwrap().clone();
        for _ in 0..rng.u8(1..4) {
            let places = ["/object/spec", "/object/spec", "/object/spec", "/object", "/oldObject/spec", "/oldObject"];
            if let Some(place) = case["request"].pointer_mut(rng.choice(places).unwrap()) {
                disturb(place, &mut rng);
            }
        }
        let response = answer(Fake { down: rng.u8(..10) == 0, ..Fake::default() }, "/validate", &case).await;
        if response["allowed"] == false {
            let message = response["status"]["message"].as_str().unwrap();
            assert!(
                response["status"]["code"] == 403 && message.ends_with(']') && !message.contains("is immutable"),
                "{response}"
            );
            denied += 1;
        }
        mutated(&case).await;
    }
    assert!((CASES / 10..CASES * 9 / 10).contains(&denied), "{denied} were denied, so the cases miss the rules");
}
