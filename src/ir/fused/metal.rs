//! Prints a fused region as the body of a kernel, in text that is both Metal and C++.
//!
//! `tools/kernel_check/metal.h` lists every name that it may use. Inputs are only indexed, so their
//! address space does not matter.

use std::fmt::Write;

use super::{Chain, DeltaRule, Fused, Kind, Load, Op, Step};

pub(super) fn body(fused: &Fused) -> String {
    match fused {
        Fused::Chain(it) => chain(it),
        Fused::DeltaRule(it) => delta_rule(it),
    }
}

fn chain(Chain { inputs, steps }: &Chain) -> String {
    let mut text =
        String::from("uint3 at = thread_position_in_grid;\nuint3 size = threads_per_grid;\n");
    for (index, step) in steps.iter().enumerate() {
        let value = expression(index, step, inputs, &mut text);
        let is_exact = matches!(step.op, Op::Load(_) | Op::Number(_)) || step.kind == Kind::Float32;
        let value =
            if is_exact { value } else { format!("float({})", converted(step.kind, &value)) };
        _ = writeln!(text, "float v{index} = {value};");
    }
    let (last, everywhere) =
        (steps.len() - 1, Load { kind: Kind::Float32, along: [true; 3], window: None });
    _ = writeln!(
        text,
        "out0[{}] = {};",
        place(everywhere),
        converted(steps[last].kind, &format!("v{last}"))
    );
    text
}

fn converted(kind: Kind, value: &str) -> String {
    match kind {
        Kind::Float32 => value.into(),
        Kind::Float16 => format!("float16_t({value})"),
        Kind::Bfloat16 => format!("bfloat16_t({value})"),
        Kind::Bool => format!("({value}) != 0.0f"),
    }
}

fn place(Load { along, window, .. }: Load) -> String {
    let innermost = match window {
        Some(it) => (format!("{}u", it.pitch), format!("{}u + at.x * {}u", it.start, it.step)),
        None => ("size.x".into(), "at.x".into()),
    };
    let axes = [innermost, ("size.y".into(), "at.y".into()), ("size.z".into(), "at.z".into())];
    let present =
        axes.into_iter().zip(along).rev().filter_map(|(axis, is_along)| is_along.then_some(axis));
    let index = present.fold(None, |outer, (size, at)| {
        Some(outer.map_or(at.clone(), |outer| format!("({outer}) * {size} + {at}")))
    });
    index.unwrap_or("0".into())
}

/// Lines that the value needs first go to `text`.
fn expression(
    index: usize,
    Step { op, of, .. }: &Step,
    inputs: &[Load],
    text: &mut String,
) -> String {
    let [a, b, c] = [0, 1, 2].map(|at| of.get(at).map_or(String::new(), |step| format!("v{step}")));
    let sigmoid = format!("1.0f / (1.0f + metal::precise::exp(-{a}))");
    match *op {
        Op::Load(input) => format!("float(in{input}[{}])", place(inputs[input])),
        Op::Number(bits) => match f32::from_bits(bits) {
            f32::INFINITY => "INFINITY".into(),
            f32::NEG_INFINITY => "-INFINITY".into(),
            number if number.is_nan() => "NAN".into(),
            number => format!("{number:e}f"),
        },
        Op::Cast => a,
        Op::Neg => format!("-{a}"),
        Op::Abs => format!("metal::fabs({a})"),
        Op::Square => format!("{a} * {a}"),
        Op::Sqrt => format!("metal::precise::sqrt({a})"),
        Op::Rsqrt => format!("metal::precise::rsqrt({a})"),
        Op::Reciprocal => format!("1.0f / {a}"),
        Op::Exp => format!("metal::precise::exp({a})"),
        Op::Log => format!("metal::precise::log({a})"),
        Op::Tanh => format!("metal::precise::tanh({a})"),
        Op::Sigmoid => sigmoid,
        Op::Silu => format!("{a} * ({sigmoid})"),
        Op::GeluTanh => format!(
            "0.5f * {a} * (1.0f + metal::precise::tanh(0.7978845608f * ({a} + 0.044715f * {a} * {a} * {a})))"
        ),
        // Metal has no erf. This is Abramowitz and Stegun's 26.2.17, within 7.5e-8 of the normal tail.
        Op::Gelu => {
            let t = format!("t{index}");
            _ = writeln!(text, "float {t} = 1.0f / (1.0f + 0.2316419f * metal::fabs({a}));");
            _ = writeln!(
                text,
                "{t} = 0.3989422804f * metal::precise::exp(-0.5f * {a} * {a}) * {t} * (0.319381530f + {t} * \
                 (-0.356563782f + {t} * (1.781477937f + {t} * (-1.821255978f + {t} * 1.330274429f))));"
            );
            format!("{a} * ({a} < 0.0f ? {t} : 1.0f - {t})")
        }
        Op::Add => format!("{a} + {b}"),
        Op::Subtract => format!("{a} - {b}"),
        Op::Multiply => format!("{a} * {b}"),
        Op::Divide => format!("{a} / {b}"),
        Op::Maximum => format!("metal::isnan({a}) || {a} > {b} ? {a} : {b}"),
        Op::Minimum => format!("metal::isnan({a}) || {a} < {b} ? {a} : {b}"),
        Op::Less => format!("float({a} < {b})"),
        Op::LessEqual => format!("float({a} <= {b})"),
        Op::Equal => format!("float({a} == {b})"),
        Op::NotEqual => format!("float({a} != {b})"),
        Op::Where => format!("{a} != 0.0f ? {b} : {c}"),
    }
}

fn delta_rule(DeltaRule { sharing, key_width, value_width }: &DeltaRule) -> String {
    let each = format!("for (uint j = 0; j < {key_width}u; j++)");
    format!(
        "uint row = thread_position_in_grid.x;
uint head = row / {value_width}u;
uint tokens = uint(in0_shape[3]);
float held[{key_width}];
{each} held[j] = in5[row * {key_width}u + j];
for (uint t = 0; t < tokens; t++) {{
  uint own = head * tokens + t;
  uint key = (head / {sharing}u * tokens + t) * {key_width}u;
  uint value = own * {value_width}u + row % {value_width}u;
  float decay = in3[own];
  float recalled = 0.0f;
  {each} {{ held[j] *= decay; recalled += held[j] * in1[key + j]; }}
  float change = (in2[value] - recalled) * in4[own];
  float answer = 0.0f;
  {each} {{ held[j] += change * in1[key + j]; answer += held[j] * in0[key + j]; }}
  out0[value] = answer;
}}
{each} out1[row * {key_width}u + j] = held[j];
"
    )
}
