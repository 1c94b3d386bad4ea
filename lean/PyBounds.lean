import PyBounds.Bounds.Softmax.Weight
import PyBounds.Export.Attributes
import PyBounds.Float.Format
import PyBounds.Float.Store
import PyBounds.Foundation.Exp
import PyBounds.Foundation.Field
import PyBounds.Foundation.Floor
import PyBounds.Foundation.Growth
import PyBounds.Foundation.Log
import PyBounds.Foundation.Real
import PyBounds.Foundation.Sqrt
import PyBounds.Foundation.Sum
import PyBounds.Model.Accumulate
import PyBounds.Model.Function
import PyBounds.Model.Rounder
/-! The whole library. A proof file that this module does not reach fails the export. -/
