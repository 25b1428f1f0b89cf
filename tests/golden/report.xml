<?xml version="1.0" encoding="UTF-8"?>
<testsuites name="opcheck" tests="7" failures="3" errors="1" skipped="2">
  <testsuite name="opcheck" tests="7" failures="3" errors="1" skipped="2">
    <testcase classname="matmul" name="right@forward.so" time="0.006"/>
    <testcase classname="matmul" name="&lt;b&gt;&amp;'wrong&quot;`@wrong_order_1.so" time="0.015">
      <failure message="dx: 24 of 24 elements over budget">dx: 24 of 24 elements over budget
worst at [0, 3]: got 4.0385, expected 3.2308, allowed ±2.3e-06
dy: 32 of 32 elements over budget
worst at [5, 1]: got 0.82602, expected 0.66082, allowed ±4.4e-07
likely cause: dx is 1.25 times the right result.
rerun: opcheck run spec.json --filter '&lt;b&gt;&amp;'\''wrong&quot;`'</failure>
    </testcase>
    <testcase classname="matmul" name="tf32@tf32_inputs.so" time="0.016">
      <failure message="out: 12 of 12 elements over budget">out: 12 of 12 elements over budget
worst at [2, 2]: got -0.18553, expected -0.18542, allowed ±2.7e-07
likely cause: the operands of the products are rounded to TF32 or f16 (10 fraction bits).
  If it is intended, add  &quot;precision&quot;: {&quot;multiply&quot;: &quot;tf32&quot;}
rerun: opcheck run spec.json --filter tf32</failure>
    </testcase>
    <testcase classname="matmul" name="crash@segfault.so" time="0.008">
      <failure message="order 0: the kernel's process ended with signal 11 (SIGSEGV, Segmentation fault)">order 0: the kernel's process ended with signal 11 (SIGSEGV, Segmentation fault)
the kernel printed:
  | about to crash \x1b[31m&lt;b&gt;�
rerun: opcheck run spec.json --filter crash</failure>
    </testcase>
    <testcase classname="matmul" name="blunt@cpu" time="0.008">
      <error message="out: a tensor of zeros would pass this tolerance. Tighten it, or leave it out">out: a tensor of zeros would pass this tolerance. Tighten it, or leave it out
rerun: opcheck run spec.json --filter blunt</error>
    </testcase>
    <testcase classname="matmul" name="skipped@cuda" time="0.000">
      <skipped message="no CUDA driver, or one too old for CUDA 13">no CUDA driver, or one too old for CUDA 13
rerun: opcheck run spec.json --filter skipped</skipped>
    </testcase>
    <testcase classname="matmul" name="known@one_nan.so" time="0.014">
      <skipped message="known failure: a reason">a reason
out: 1 of 12 elements over budget
where: one element, [1, 1]
worst at [1, 1]: got NaN, expected 1.3344, allowed ±1.2e-06
rerun: opcheck run spec.json --filter known</skipped>
    </testcase>
  </testsuite>
</testsuites>
