// A substitute for Android's GPU delegate. Interpreter.kt decides whether it can be applied.
package org.tensorflow.lite.gpu

import org.tensorflow.lite.Delegate

class GpuDelegateFactory {
    class Options {
        fun setPrecisionLossAllowed(isAllowed: Boolean) = this
    }
}

class GpuDelegate(options: GpuDelegateFactory.Options) : Delegate {
    override fun close() {}
}
