"""The code that several studies use to turn samples into trees and scores, or to train."""
