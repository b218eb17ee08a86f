import Foundation

/// Tries `Chat` and `Embedder` from a Mac's terminal. An app needs the other files only.
@main
enum Command {
  static func main() async {
    let words = Array(CommandLine.arguments.dropFirst())
    do {
      if words.count == 3, words[0] == "chat" {
        try await chat(URL(fileURLWithPath: words[1]), question: words[2])
      } else if words.count >= 4, words[0] == "embed" {
        try await compare(URL(fileURLWithPath: words[1]), texts: Array(words[2...]))
      } else {
        show("usage: Example chat FOLDER QUESTION\n       Example embed FOLDER TEXT TEXT...\n")
        exit(2)
      }
    } catch {
      show("error: \(error)\n")
      exit(1)
    }
  }

  static func chat(_ folder: URL, question: String) async throws {
    let turns = [
      Turn(role: .system, text: "You are a helpful assistant."),
      Turn(role: .user, text: question),
    ]
    for try await piece in Chat(folder: folder).answer(turns) { show(piece) }
    show("\n")
  }

  static func compare(_ folder: URL, texts: [String]) async throws {
    let embedder = try await Embedder(folder: folder)
    let first = try await embedder.embed(texts[0])
    for text in texts.dropFirst() {
      let vector = try await embedder.embed(text)
      print(cosine(first, vector), text)
    }
  }

  /// To standard error, since the runner prints its own copy and timings to standard output.
  static func show(_ text: String) {
    FileHandle.standardError.write(Data(text.utf8))
  }
}
