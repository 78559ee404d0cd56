"""From bytes and notebooks to LibCST trees and a small IR; import resolution."""
