import Foundation

/// The one thread that loads and calls models, in turn. MLX can tie a model to the thread that
/// loaded it, and neither a dispatch queue nor an actor stays on one thread.
final class ModelThread: @unchecked Sendable {
  static let shared = ModelThread()

  private let condition = NSCondition()
  private var jobs: [() -> Void] = []

  private init() {
    let thread = Thread {
      while true {
        autoreleasepool { self.runNext() }
      }
    }
    thread.qualityOfService = .userInitiated
    thread.stackSize = 8 << 20  // A Mac's main thread has this much, and others far less.
    thread.start()
  }

  func submit(_ job: @escaping () -> Void) {
    condition.lock()
    jobs.append(job)
    condition.signal()
    condition.unlock()
  }

  func run<T>(_ job: @escaping () throws -> T) async throws -> T {
    try await withCheckedThrowingContinuation { (caller: CheckedContinuation<T, Error>) in
      self.submit { caller.resume(with: Result { try job() }) }
    }
  }

  private func runNext() {
    condition.lock()
    while jobs.isEmpty { condition.wait() }
    let job = jobs.removeFirst()
    condition.unlock()
    job()
  }
}
