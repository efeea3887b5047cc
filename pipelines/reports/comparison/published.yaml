# Tables 1 and 2 in the appendix of Yang and Zhan (NeurIPS 2022): AUC, PR-AUC and log loss.
# `lines` and the count beside it identify the full published log.
criteo:
  lines: 15898883
  logged_conversions: 3619801
  results:
    pretrain: [0.81508, 0.60762, 0.41417]
    vanilla: [0.82175, 0.61643, 0.40805]
    fnw: [0.83151, 0.62274, 0.40415]
    esdfm: [0.83401, 0.62981, 0.39769]
    mmdfm: [0.83355, 0.62136, 0.40068]
    gdfm: [0.83492, 0.63151, 0.39614]
    oracle: [0.84158, 0.64268, 0.38928]
taobao:
  lines: 100150807
  outside_period: 55576
  results:
    pretrain: [0.70312, 0.05432, 0.08464]
    vanilla: [0.71541, 0.05986, 0.08396]
    fnw: [0.71139, 0.05158, 0.08996]
    esdfm: [0.71619, 0.05608, 0.08779]
    mmdfm: [0.71560, 0.05990, 0.08485]
    gdfm: [0.71969, 0.06157, 0.08391]
    oracle: [0.72399, 0.06330, 0.08316]
