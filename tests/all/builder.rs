//! The builder and custom handlers, as a user's crate sees them.

use std::sync::Arc;

use aten_mlx::{
    Arg, Array, Builder, Compiled, Compiler, DType, Error, ErrorKind, Inspection, Interpreter,
    MetalKernel, Ops, Result, Safetensors, Size, Tensor, TensorData,
};
use half::f16;
use safetensors::tensor::TensorView;

use crate::support::{bytes, in_crate, nodes};

fn load(builder: Builder) -> Result<Interpreter> {
    Interpreter::from_bytes(bytes(&builder.finish()?))
}

#[track_caller]
fn assert_fails<T: std::fmt::Debug>(result: Result<T>, reason: &str) {
    let message = result.unwrap_err().to_string();
    assert!(message.contains(reason), "{message}");
}

#[test]
fn the_public_types_can_be_shared_by_threads() {
    fn shared<T: Send + Sync>() {}
    shared::<(Compiler, Compiled, Builder, Ops, Tensor, Arg, Size, MetalKernel)>();
    shared::<(TensorData, Safetensors, Array, Error, Inspection, Interpreter)>();
    shared::<(aten_mlx::Methods, aten_mlx::Report, aten_mlx::Check)>();
}

#[test]
fn reshapes_merge_as_they_are_built() -> Result<()> {
    let nodes_for = |shapes: &[&[i64]]| -> Result<_> {
        let mut b = Compiler::new().optimize(false).builder();
        let mut x = b.input("x", DType::F32, [12])?;
        for shape in shapes {
            x = b.call("aten.reshape", [("self", x.into()), ("shape", shape.to_vec().into())])?;
        }
        let x: Tensor = b.call("aten.neg", [("self", x.into())])?;
        b.output(x)?;
        Ok(nodes(&bytes(&b.finish()?)))
    };
    assert_eq!(nodes_for(&[&[3, 4], &[2, 6], &[6, 2]])?, ["Reshape", "Neg"]);
    assert_eq!(nodes_for(&[&[3, 4], &[2, 6], &[12]])?, ["Neg"]);
    Ok(())
}

#[test]
fn state_starts_as_told_and_lasts() -> Result<()> {
    let mut b = Compiler::new().builder();
    let x = b.input("x", DType::F32, [2])?;
    let sum = b.state("sum", DType::F32, [2])?;
    let product = b.state_from("product", Array::from_slice(&[2], &[1f32, 10.0])?)?;
    let untouched = b.state_from("untouched", Array::from_slice(&[2], &[7f32, 8.0])?)?;
    let (new_sum, new_product) = (b.add(sum, x)?, b.mul(product, x)?);
    b.update(sum, new_sum)?;
    b.update(product, new_product)?;
    b.output(b.cat(&[sum, new_product, untouched], 0)?)?;
    let mut model = load(b)?;
    let mut call = || model.run("forward", &[Array::from_slice(&[2], &[2f32, 3.0])?])?[0].to_f64();
    assert_eq!(call()?, [0.0, 0.0, 2.0, 30.0, 7.0, 8.0]);
    assert_eq!(call()?, [2.0, 3.0, 4.0, 90.0, 7.0, 8.0]);
    Ok(())
}

#[test]
fn typed_methods_reach_their_ops() -> Result<()> {
    let mut b = Compiler::new().builder();
    let x = b.input("x", DType::F32, [1, 2])?;
    let (n, square) = (b.to(x, DType::I32)?, b.matmul(b.permute(x, &[1, 0])?, x)?);
    let image = b.reshape(x, [1, 1, 1, -1])?;
    let (e, ln) = (f64::exp, f64::ln);
    let cases: &[(Tensor, &[f64])] = &[
        (b.abs(b.neg(x)?)?, &[1.0, 4.0]),
        (b.exp(x)?, &[e(1.0), e(4.0)]),
        (b.log(x)?, &[0.0, ln(4.0)]),
        (b.sub(b.sqrt(x)?, b.rsqrt(x)?)?, &[0.0, 1.5]),
        (b.div(b.sin(x)?, b.cos(x)?)?, &[1f64.tan(), 4f64.tan()]),
        (b.relu(b.sub(x, 2)?)?, &[0.0, 2.0]),
        (b.gelu(x)?, &[0.841345, 3.999873]),
        (b.isnan(x)?, &[0.0, 0.0]),
        (b.bitwise_not(b.bitwise_xor(b.bitwise_or(n, 2)?, b.bitwise_and(n, 1)?)?)?, &[-3.0, -7.0]),
        (
            b.cat(&[b.lt(x, 4)?, b.le(x, 4)?, b.gt(x, 1)?, b.ge(x, 1)?], 1)?,
            &[1., 0., 1., 1., 0., 1., 1., 1.],
        ),
        (b.choose(b.equal(x, 4)?, x, -1.0)?, &[-1.0, 4.0]),
        (b.conv2d(image, image, None, [1, 1], [0, 1])?, &[4.0, 17.0, 4.0]),
        (b.layer_norm(x, &[2], None, None, 0.0)?, &[-1.0, 1.0]),
        (b.scaled_dot_product_attention(image, image, image, None, true)?, &[1.0, 4.0]),
        (b.softmax(x, -1)?, &[1.0 / (1.0 + e(3.0)), 1.0 / (1.0 + e(-3.0))]),
        (b.sum(square, &[0], false)?, &[5.0, 20.0]),
        (b.mean(b.squeeze(b.unsqueeze(x, 2)?, 0)?, &[0], true)?, &[2.5]),
        (b.argmax(x, 1, false)?, &[1.0]),
    ];
    cases.iter().try_for_each(|(result, _)| b.output(*result))?;
    let outputs = load(b)?.run("forward", &[Array::from_slice(&[1, 2], &[1f32, 4.0])?])?;
    for (output, (_, wanted)) in outputs.iter().zip(cases) {
        let got = output.to_f64()?;
        let is_close = got.iter().zip(*wanted).all(|(a, b)| (a - b).abs() < 1e-4);
        assert!(is_close && got.len() == wanted.len(), "{got:?} is not {wanted:?}");
    }
    Ok(())
}

#[test]
fn a_wrong_call_fails_there_and_leaves_the_builder_usable() -> Result<()> {
    let (mut b, mut other) = (Compiler::new().builder(), Compiler::new().builder());
    let foreign_size = other.dynamic_size("n", 1, 9)?;
    let foreign = other.input("y", DType::F32, [&foreign_size])?;
    let (x, unset) = (b.input("x", DType::F32, [2])?, b.dynamic_size("unset", 1, 4)?);
    assert_fails(b.add(x, foreign), "another builder");
    assert_fails(b.shape(foreign), "another builder");
    assert_fails(b.output(foreign), "another builder");
    assert_fails(b.mul(x, &foreign_size), "another builder");
    assert_fails(b.input("z", DType::F32, [&foreign_size]), "another builder");
    assert_fails(b.mul(x, &unset), "no input has it");
    assert_fails(b.input("z", DType::F32, [-1]), "not a shape");
    assert_fails(b.state("s", DType::F32, [&unset]), "dynamic size");
    assert_fails(b.update(x, x), "no state");
    assert_fails(b.item(x, 0, 1), "one integer");
    assert_fails(b.softmax(x, 3), "no axis 3");
    assert_fails(b.call("aten.relu", [("self", x.into()), ("typo", 1.into())]), "\"typo\"");
    let kernel = MetalKernel::new("k", "").input("x", x).output("y", DType::F32, [2]);
    assert_fails(b.metal_kernel(&kernel), "needs threads");
    assert_fails(b.metal_kernel(&kernel.input("x", x)), "two parameters");
    b.output(b.neg(x)?)?;
    let outputs = load(b)?.run("forward", &[Array::from_slice(&[2], &[1f32, 2.0])?])?;
    assert_eq!(outputs[0].to_f64()?, [-1.0, -2.0]);
    Ok(())
}

#[test]
fn constants_stay_in_their_source() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("weights.safetensors");
    let view = TensorView::new(safetensors::Dtype::I8, vec![2], &[3, 255]).unwrap();
    let file = safetensors::serialize([("w", view)], None).unwrap();
    std::fs::write(&path, &file)?;
    let shared: Arc<[f16]> = Arc::new([f16::ONE, f16::NEG_ONE]);
    let weights = Safetensors::open(&path)?;

    let mut b = Compiler::new().builder();
    b.output(b.constant("shared", TensorData::from_values(&[2], shared.clone())?)?)?;
    b.output(b.constant("bytes", TensorData::from_bytes(DType::U8, &[2], [5, 6])?)?)?;
    b.output(b.constant("w", weights.get("w")?.to(DType::F32)?)?)?;
    assert_eq!(Arc::strong_count(&shared), 2);
    let outputs = load(b)?.run("forward", &[])?;
    let values: Result<Vec<_>> = outputs.iter().map(Array::to_f64).collect();
    assert_eq!(values?, [[1.0, -1.0], [5.0, 6.0], [3.0, -1.0]]);

    let mut b = Compiler::new().builder();
    b.output(b.constant("w", weights.get("w")?.to(DType::F32)?)?)?;
    assert_fails(b.finish()?.save(&path), "name another output");
    assert_eq!(std::fs::read(&path)?, file);

    assert_fails(TensorData::from_values(&[3], shared), "do not make");
    assert_fails(weights.get("missing"), "has no \"missing\"");
    for len in 0..file.len() {
        std::fs::write(&path, &file[..len])?;
        assert_fails(Safetensors::open(&path), "weights.safetensors");
    }
    Ok(())
}

#[test]
fn a_handler_overrides_an_op_of_an_archive_and_can_call_it() -> Result<()> {
    let run = |compiler: Compiler| {
        let pte = bytes(&compiler.compile(in_crate("examples/circle.pt2"))?);
        let points = Array::from_slice(&[2, 2], &[0f32, 0.0, 0.9, 0.5])?;
        Interpreter::from_bytes(pte)?.run("forward", &[points])?[0].to_f64()
    };
    let negated = Compiler::new()
        .handler("aten::sigmoid", |ops, call| ops.neg(ops.sigmoid(call.get("self")?)?));
    let plain: Vec<f64> = run(Compiler::new())?.iter().map(|value| -value).collect();
    assert_eq!(run(negated)?, plain);

    let refusing = Compiler::new().handler("aten.sigmoid.default", |_, _| {
        Err::<Tensor, _>(Error::new(ErrorKind::Unsupported, "not on this device"))
    });
    let on_the_cpu = refusing.compile(in_crate("examples/circle.pt2"))?;
    assert!(on_the_cpu.warnings()[0].contains("not on this device"));
    assert_fails(run(refusing.fallback(false)), "not on this device");
    let mistyped =
        Compiler::new().handler("aten.sigmoid", |ops, call| ops.isinf(call.get("self")?));
    assert_fails(run(mistyped), "PyTorch recorded float32");
    Ok(())
}

/// Training-mode batch norm updates statistics that no output reads.
#[test]
fn a_state_that_only_feeds_itself_is_dropped() -> Result<()> {
    let mut builder = Compiler::new().builder();
    let x = builder.input("x", DType::F32, [2])?;
    let total = builder.state("total", DType::F32, [2])?;
    builder.update(total, builder.add(total, x)?)?;
    builder.output(builder.neg(x)?)?;
    assert_eq!(crate::support::nodes(&bytes(&builder.finish()?)), ["Neg"]);
    Ok(())
}
