use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::arithmetic::floor_div;
use super::*;

const SYMBOLS: [Symbol; 3] = [
    Symbol { id: 0, min: 1, max: 9 },
    Symbol { id: 1, min: 0, max: 6 },
    Symbol { id: 2, min: -4, max: 4 },
];

#[derive(Clone, Debug)]
enum Expression {
    Number(i64),
    Symbol(usize),
    Binary(u8, Box<Expression>, Box<Expression>),
}

impl Expression {
    fn simplified(&self) -> Size {
        match self {
            Self::Number(value) => (*value).into(),
            Self::Symbol(index) => SYMBOLS[*index].into(),
            Self::Binary(operator, a, b) => {
                let (a, b) = (a.simplified(), b.simplified());
                match operator {
                    0 => a + b,
                    1 => a - b,
                    2 => a * b,
                    3 => a.floor_div(b),
                    4 => a.modulo(b),
                    5 => a.at_most(b),
                    6 => a.at_least(b),
                    7 => a.ceil_div(b),
                    8 => a.is_ge(b),
                    _ => a.is_eq(b),
                }
            }
        }
    }

    fn direct(&self, values: &[i64; 3]) -> Option<i64> {
        Some(match self {
            Self::Number(value) => *value,
            Self::Symbol(index) => values[*index],
            Self::Binary(operator, a, b) => {
                match (operator, a.direct(values)?, b.direct(values)?) {
                    (3 | 4 | 7, _, 0) => return None,
                    (0, a, b) => a + b,
                    (1, a, b) => a - b,
                    (2, a, b) => a * b,
                    (3, a, b) => floor_div(a, b),
                    (4, a, b) => a - floor_div(a, b) * b,
                    (5, a, b) => a.min(b),
                    (6, a, b) => a.max(b),
                    (7, a, b) => -floor_div(-a, b),
                    (8, a, b) => (a >= b).into(),
                    (_, a, b) => (a == b).into(),
                }
            }
        })
    }
}

fn expressions() -> impl Strategy<Value = Expression> {
    let leaf = prop_oneof![
        (-6i64..7).prop_map(Expression::Number),
        (0usize..3).prop_map(Expression::Symbol)
    ];
    leaf.prop_recursive(4, 12, 2, |inner| {
        (0u8..10, inner.clone(), inner)
            .prop_map(|(operator, a, b)| Expression::Binary(operator, a.into(), b.into()))
    })
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 4000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn simplification_agrees_with_direct_evaluation(expression in expressions(), a in 1i64..10, b in 0i64..7, c in -4i64..5) {
        let values = [a, b, c];
        if let Some(expected) = expression.direct(&values) {
            let size = expression.simplified();
            prop_assert_eq!(size.evaluate(|symbol| values[symbol.id as usize]), Some(expected), "{}", size);
            prop_assert!(size.bounds().0 <= expected && expected <= size.bounds().1, "{}", size);
        }
    }
}

#[test]
fn exact_quotients_cancel() {
    let (n, m) = (Size::from(SYMBOLS[0]), Size::from(SYMBOLS[1]));
    assert_eq!((&n * &m * 12).floor_div(&n * 4), &m * 3);
    assert_eq!(((&n + 1) * (&m + 2)).floor_div(&n + 1), &m + 2);
    assert_eq!((&n * 2 + 1).floor_div(2), n);
    assert_eq!((&n * 6 + 4).modulo(3), 1);
}

#[test]
fn proofs_see_through_atoms() {
    let (n, m) = (Size::from(SYMBOLS[0]), Size::from(SYMBOLS[1]));
    assert!(n.floor_div(2).known_le(&n));
    assert!(n.at_most(3).known_le(&n));
    assert!((&n * &m).known_ge(&m));
    assert!(!m.known_le(&n) && !m.known_ne(&n));
}

#[test]
fn repeated_squares_keep_only_their_bounds() {
    let [n, m, k] = SYMBOLS.map(Size::from);
    let square_often = |start: Size| (0..60).fold(start, |size, _| &size * &size);
    for start in [n.clone(), n + m + k] {
        let (power, next) = (square_often(start.clone()), square_often(start + 1));
        assert!(crate::ir::check_complexity(&power).is_err());
        assert_eq!((power.upper_bound(), power.evaluate(|_| 1)), (i64::MAX, None));
        assert_ne!(power, next);
    }
}
