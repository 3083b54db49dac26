#loc = loc(unknown)
#loc1 = loc("x")
#loc2 = loc("y")
module @kv attributes {module.FLOPs = 282624 : i64, module.addr_mode = "basic", module.asymmetric = false, module.chip = "bm1684x", module.cores = 1 : i64, module.devices = 1 : i64, module.high_precision = false, module.inputs = ["x", "y"], module.mode = "F32", module.outputs = ["o_Add"], module.platform = "ONNX", module.q_group_size = 0 : i64, module.q_symmetric = false, module.state = "TPU_ADDRESSED", module.top_run_mode = "STATIC", module.weight_file = "kv_tpu_addressed_bm1684x_f32_weight.npz"} {
  module @kv attributes {module.coeff_addr = 4294967296 : i64, module.coeff_size = 16384 : i64, module.device_id = 0 : i64, module.dynamic_coeff_offset = 16384 : i64, module.neuron_addr = 4294983680 : i64, module.neuron_size = 32768 : i64, module.step = 0 : i64} {
    func.func @main(%arg0: tensor<32x64xf32> loc(unknown), %arg1: tensor<32x64xf32> loc(unknown)) -> tensor<32x64xf32, 4294991872 : i64> {
      %0 = "top.Input"(%arg0) {do_preprocess = true} : (tensor<32x64xf32>) -> tensor<32x64xf32, 4294991872 : i64> loc(#loc1)
      %1 = "top.Input"(%arg1) {do_preprocess = true} : (tensor<32x64xf32>) -> tensor<32x64xf32, 4294983680 : i64> loc(#loc2)
      %2 = call @subfunc_0(%0, %1) : (tensor<32x64xf32, 4294991872 : i64>, tensor<32x64xf32, 4294983680 : i64>) -> tensor<32x64xf32, 4294991872 : i64> loc(#loc)
      return %2 : tensor<32x64xf32, 4294991872 : i64> loc(#loc)
    } loc(#loc)
    func.func @subfunc_0(%arg0: tensor<32x64xf32, 4294991872 : i64> loc("x"), %arg1: tensor<32x64xf32, 4294983680 : i64> loc("y")) -> tensor<32x64xf32, 4294991872 : i64> attributes {id = 0 : i64, mode = #tpu<run_mode TPU_STATIC>, next_index = array<i32: -1>} {
      %0 = "top.None"() : () -> none loc(#loc)
      %1 = "tpu.Active"(%arg0) {bias = 0.000000e+00 : f64, log = false, mode = #tpu<active_mode SIGMOID>, scale = 1.000000e+00 : f64} : (tensor<32x64xf32, 4294991872 : i64>) -> tensor<32x64xf32, 4295000064 : i64> loc(#loc3)
      %2 = "top.Weight"() {path = "tpu.MatMul.weight"} : () -> tensor<64x64xf32, 4294967296 : i64> loc(#loc4)
      %3 = "tpu.MatMul"(%1, %2, %0, %0, %0) {do_relu = false, dq_type = "NONE", fuse_rq = false, hdim_is_batch = false, input_zp = 0 : i64, is_lora = false, keep_dims = true, left_reuse = 0 : i64, left_transpose = false, multipliers = [1], output_transpose = false, q_group_size = 0 : i64, quant_mode = #tpu<rq_mode MultiplierShift>, relu_limit = -1.000000e+00 : f64, right_transpose = false, right_zp = 0 : i64, round_mode = #tpu<round_mode HalfAwayFromZero>, rshifts = [0]} : (tensor<32x64xf32, 4295000064 : i64>, tensor<64x64xf32, 4294967296 : i64>, none, none, none) -> tensor<32x64xf32, 4295008256 : i64> loc(#loc5)
      %4 = "tpu.Softmax"(%3, %0, %0, %0, %0, %0) {axis = 1 : si32, beta = 1.000000e+00 : f64, log = false, round_mode = #tpu<round_mode HalfAwayFromZero>} : (tensor<32x64xf32, 4295008256 : i64>, none, none, none, none, none) -> tensor<32x64xf32, 4295000064 : i64> loc(#loc6)
      %5 = "tpu.Add"(%4, %arg1) {do_relu = false, is_scalar = false, relu_limit = -1.000000e+00 : f64} : (tensor<32x64xf32, 4295000064 : i64>, tensor<32x64xf32, 4294983680 : i64>) -> tensor<32x64xf32, 4294991872 : i64> loc(#loc7)
      return %5 : tensor<32x64xf32, 4294991872 : i64> loc(#loc)
    } loc(#loc)
  } loc(#loc)
} loc(#loc)
#loc3 = loc("s_Sigmoid")
#loc4 = loc("w")
#loc5 = loc("a_MatMul")
#loc6 = loc("t_Softmax")
#loc7 = loc("o_Add")

