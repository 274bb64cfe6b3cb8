//! Shows an amount of money to a person.

use std::fmt;

/// An amount in millionths of a dollar, which is displayed in dollars without rounding.
pub struct Dollars(pub u64);

impl fmt::Display for Dollars {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let fraction = format!("{:06}", self.0 % 1_000_000);
        f.pad(&format!("${}.{:0<2}", self.0 / 1_000_000, fraction.trim_end_matches('0')))
    }
}

#[test]
fn money_is_shown_exactly() {
    let shown = [0, 1, 250_000, 12_345_600].map(|micros| Dollars(micros).to_string());
    assert_eq!(shown, ["$0.00", "$0.000001", "$0.25", "$12.3456"]);
}
