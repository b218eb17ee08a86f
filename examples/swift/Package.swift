// swift-tools-version:5.9
import PackageDescription

let package = Package(
  name: "Example",
  platforms: [.iOS(.v17), .macOS(.v14)],
  dependencies: [
    .package(url: "https://github.com/pytorch/executorch.git", branch: "swiftpm-1.6.0"),
    .package(url: "https://github.com/huggingface/swift-transformers.git", from: "1.3.3"),
  ],
  targets: [
    .executableTarget(
      name: "Example",
      dependencies: [
        .product(name: "executorch", package: "executorch"),
        .product(name: "executorch_llm", package: "executorch"),
        .product(name: "backend_mlx", package: "executorch"),
        .product(name: "kernels_optimized", package: "executorch"),
        .product(name: "Tokenizers", package: "swift-transformers"),
      ],
      // Nothing refers to the backend, which registers itself, so the linker would drop it.
      linkerSettings: [.unsafeFlags(["-Xlinker", "-all_load"])]
    )
  ]
)
