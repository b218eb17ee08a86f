//! The builder's branches and loops.

use aten_mlx::{Array, Builder, Compiler, DType, Interpreter, Tensor};

use crate::support::bytes;

fn with_rows() -> (Builder, Tensor) {
    let mut b = Compiler::new().builder();
    let rows = b.dynamic_size("rows", 1, 8).unwrap();
    let x = b.input("x", DType::F32, [rows]).unwrap();
    (b, x)
}

fn outputs(mut b: Builder, y: Tensor, calls: &[&[f32]]) -> Vec<Vec<f64>> {
    b.output(y).unwrap();
    let mut model = Interpreter::from_bytes(bytes(&b.finish().unwrap())).unwrap();
    let run = |x: &&[f32]| model.run("forward", &[Array::from_slice(&[x.len()], x).unwrap()]);
    calls.iter().map(run).map(|all| all.unwrap()[0].to_f64().unwrap()).collect()
}

#[test]
fn a_branch_follows_a_size_or_a_tensor() {
    let (b, x) = with_rows();
    let more = &b.shape(x).unwrap()[0] - 1;
    let by_sign = || {
        let is_positive = b.gt(b.sum(x, &[0], false)?, 0)?;
        b.branch(is_positive, || Ok(vec![b.mul(x, 2)?]), || Ok(vec![b.neg(x)?]))
    };
    let y = b.branch(more, by_sign, || Ok(vec![x])).unwrap()[0];
    let wanted = [vec![-1.0], vec![2.0, 4.0], vec![-1.0, 2.0]];
    assert_eq!(outputs(b, y, &[&[-1.0], &[1.0, 2.0], &[1.0, -2.0]]), wanted);
}

#[test]
fn a_loop_carries_values_and_stacks_outputs() {
    let (b, x) = with_rows();
    let step = |total: &[Tensor], item: &[Tensor]| {
        Ok((vec![b.add(total[0], item[0])?], vec![b.mul(total[0], 10)?]))
    };
    let (last, each) = b.scan(&[b.select(x, 0, 0.into()).unwrap()], &[x], step).unwrap();
    let y = b.add(each[0], last[0]).unwrap();
    assert_eq!(outputs(b, y, &[&[1.0, 2.0, 3.0], &[4.0]]), [vec![17.0, 27.0, 47.0], vec![48.0]]);
}

#[test]
fn what_a_region_makes_stays_in_it_and_a_failure_leaves_the_builder_usable() {
    let (b, x) = with_rows();
    let (more, mut leaked) = (&b.shape(x).unwrap()[0] - 1, Vec::new());
    let side = || {
        leaked.push(b.neg(x)?);
        Ok(leaked.clone())
    };
    b.branch(&more, side, || Ok(vec![x])).unwrap();
    let step = |_: &[Tensor], item: &[Tensor]| {
        leaked.push(item[0]);
        Ok((Vec::new(), item.to_vec()))
    };
    b.scan(&[], &[x], step).unwrap();
    for tensor in leaked {
        assert!(b.abs(tensor).unwrap_err().to_string().contains("only as a result"));
    }
    assert!(b.branch(&more, || Ok(vec![b.gt(x, 0)?]), || Ok(vec![x])).is_err());
    assert!(b.branch(x, || Ok(vec![x]), || Ok(vec![x])).is_err());
    let y = b.abs(x).unwrap();
    assert_eq!(outputs(b, y, &[&[-3.0]]), [[3.0]]);
}
