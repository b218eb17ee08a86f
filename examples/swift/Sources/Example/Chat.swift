import ExecuTorchLLM
import Foundation

/// Streams a chat model's answers. Only `ModelThread` calls the runner.
final class Chat: @unchecked Sendable {
  private let runner: TextRunner

  /// The model loads with the first answer.
  init(folder: URL) {
    runner = TextRunner(
      modelPath: folder.appendingPathComponent("model.pte").path,
      tokenizerPath: folder.appendingPathComponent("tokenizer.json").path
    )
  }

  /// The next answer, piece by piece. Cancelling the task that reads it stops the model.
  func answer(
    _ turns: [Turn], temperature: Double = 0, maxTokens: Int = 512
  ) -> AsyncThrowingStream<String, Error> {
    AsyncThrowingStream { stream in
      ModelThread.shared.submit {
        let config = Config {
          $0.isEchoEnabled = false
          $0.temperature = temperature
          $0.maximumNewTokens = maxTokens
        }
        // The runner would go on from its last position, and the prompt has every turn.
        self.runner.reset()
        var ended = false
        do {
          try self.runner.generate(ChatTemplate.prompt(turns), config) { piece in
            if ChatTemplate.endTokens.contains(piece) { ended = true }
            if !ended, case .terminated = stream.yield(piece) { ended = true }
            // Said at each piece, since the runner forgets a stop at an answer's first token.
            if ended { self.runner.stop() }
          }
          stream.finish()
        } catch {
          stream.finish(throwing: error)
        }
      }
    }
  }
}
