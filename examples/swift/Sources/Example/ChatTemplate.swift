import Foundation

struct Turn {
  enum Role: String { case system, user, assistant }

  let role: Role
  let text: String
}

/// ChatML, the chat template of SmolLM2. Write this again for a model that has another.
enum ChatTemplate {
  /// The spellings of the tokens in `get_eos_ids`.
  static let endTokens: Set<String> = ["<|im_end|>"]

  /// The conversation, and then the header of the answer to come.
  static func prompt(_ turns: [Turn]) -> String {
    let past = turns.map { "<|im_start|>\($0.role.rawValue)\n\(plain($0.text))<|im_end|>\n" }
    return past.joined() + "<|im_start|>assistant\n"
  }

  /// A zero-width space keeps a typed `<|im_end|>` from becoming the token that ends a turn.
  private static func plain(_ text: String) -> String {
    text.replacingOccurrences(of: "<|", with: "<\u{200B}|", options: .literal)
  }
}
