//! Each parser against seeded mutations of its fixtures. `STILLMADE_SEED=N` plays other ones.

#![cfg(test)]

use fastrand::Rng;
use serde_json::{Value, json};
use stillmade_fuzz::{PARSERS, Parser};

const ROUNDS: usize = 2000;

fn change_bytes(input: &mut Vec<u8>, other: &[u8], random: &mut Rng) {
    let start = random.usize(..=input.len());
    let end = input.len().min(start + random.usize(..8));
    let new = match random.u8(..4) {
        0 => Vec::new(),
        1 => vec![random.u8(..); end - start],
        2 => vec![random.choice([0, 1, 0x7f, 0x80, 0xff]).unwrap(); end - start],
        _ => other
            .iter()
            .skip(random.usize(..other.len()))
            .take(random.usize(..64))
            .copied()
            .collect(),
    };
    input.splice(start..end, new);
}

/// Changed bytes are seldom still JSON, so they would try little but the syntax.
fn change_value(value: &mut Value, random: &mut Rng) {
    let inner = match value {
        Value::Array(items) => random.choice(items.iter_mut()),
        Value::Object(fields) => random.choice(fields.values_mut()),
        _ => None,
    };
    if let Some(inner) = inner.filter(|_| random.u8(..8) > 0) {
        return change_value(inner, random);
    }
    let odd = json!([null, true, 0, -1, 0.5, 1_u64 << 32, u64::MAX, "", "a", "../a", "/a", "a\0", "é", "session",
        "é".repeat(3000), [], {}, [value, value], {"a": value}]);
    *value = random.choice(odd.as_array().unwrap()).unwrap().clone();
}

#[test]
fn no_mutation_breaks_a_rule() {
    let seed = std::env::var("STILLMADE_SEED").map_or(0, |it| it.parse().unwrap());
    for Parser { name, check, seeds } in &PARSERS {
        let (seeds, mut random, mut accepted) = (seeds(), Rng::with_seed(seed), 0);
        for (index, fixture) in seeds.iter().enumerate() {
            assert!(check(fixture), "{name}: fixture {index} is refused");
        }
        for round in 0..ROUNDS {
            let mut input = random.choice(&seeds).unwrap().clone();
            for _ in 0..random.u8(1..4) {
                match serde_json::from_slice::<Value>(&input) {
                    Ok(mut value) if random.u8(..4) > 0 => {
                        change_value(&mut value, &mut random);
                        input = value.to_string().into();
                    }
                    _ => change_bytes(&mut input, random.choice(&seeds).unwrap(), &mut random),
                }
            }
            let verdict = std::panic::catch_unwind(|| check(&input));
            let shown = input.escape_ascii();
            accepted +=
                usize::from(verdict.unwrap_or_else(|_| panic!("{name}, round {round}: {shown}")));
        }
        assert!((1..ROUNDS).contains(&accepted), "{name}: {accepted} mutations were accepted");
    }
}
