import ExecuTorch
import Foundation
import Tokenizers

/// Turns a text into a vector. Only `ModelThread` calls the module's `forward`, which loads it.
final class Embedder: @unchecked Sendable {
  private let tokenizer: any Tokenizer
  private let module: Module
  private let maxTokens: Int

  init(folder: URL) async throws {
    let tokenizer = try await AutoTokenizer.from(modelFolder: folder)
    let module = Module(filePath: folder.appendingPathComponent("model.pte").path, loadMode: .mmap)
    let maxTokens: Int = try module.execute("get_max_seq_len")
    self.tokenizer = tokenizer
    self.module = module
    self.maxTokens = maxTokens
  }

  func embed(_ text: String) async throws -> [Float] {
    try await ModelThread.shared.run { try self.compute(text) }
  }

  private func compute(_ text: String) throws -> [Float] {
    var tokens = tokenizer.encode(text: text).map { Int64($0) }
    if tokens.count > maxTokens {
      // A text that is cut keeps its closing token, BERT's [SEP].
      tokens.removeSubrange((maxTokens - 1)..<(tokens.count - 1))
    }
    let shape = [1, tokens.count]
    let ids = Tensor<Int64>(tokens, shape: shape)
    let mask = Tensor<Int64>([Int64](repeating: 1, count: tokens.count), shape: shape)
    let embedding: Tensor<Float> = try module.forward(ids, mask)
    return embedding.scalars()
  }
}

func cosine(_ a: [Float], _ b: [Float]) -> Float {
  func dot(_ x: [Float], _ y: [Float]) -> Float { zip(x, y).map { $0 * $1 }.reduce(0, +) }
  return dot(a, b) / (dot(a, a) * dot(b, b)).squareRoot()
}
